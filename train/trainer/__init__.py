"""This package takes a training run from its config to its scored model.

Start with `trainer.py`, which holds the training loop. `run.py` holds what comes before and after the loop.
"""
