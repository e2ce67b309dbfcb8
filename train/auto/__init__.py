"""This package chooses values for the config keys that are set to `auto`, from the corpus, hardware and budget.

Start with `rules.py`, which holds the formulas. `resolve.py` applies them to a run's config.
"""
