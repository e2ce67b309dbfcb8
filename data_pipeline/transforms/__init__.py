"""Transforms turn raw examples into what a task trains on, and each file can be read by itself.

`masking.py` and `segments.py` serve BERT, `images.py` and `augmentation.py` serve vision, `classes.py` numbers labels,
`noise.py` generates grammatical errors, and `turns.py` formats dialogues.
"""
