"""Scores of translations against references. Nothing here imports torch."""
