"""This package checks that a job's hosts are fit to train, for `polyhead doctor`.

Start with `examination.py`, which lists the checks and runs them. `check.py` says what a check is.
"""
