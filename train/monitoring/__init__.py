"""This package sends a run's metrics to `metrics.jsonl`, the terminal and Weights & Biases.

Start with `reporter.py`, which the trainer calls.
"""
