"""This package holds the parts of `gpu_check.py`, with `schedule.py`, which runs them, and `report.py`."""
