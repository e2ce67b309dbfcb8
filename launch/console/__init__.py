"""This package holds what the commands share: flags, reading input, writing output and loading models.

Start with `inputs.py` and `outputs.py`, between which most commands run a model.
"""
