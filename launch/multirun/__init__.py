"""This package expands one command into several runs: Hydra sweeps, the paper's Table 3, and pruning's two phases.

Start with `sweep.py`.
"""
