"""Preparation turns raw files into a vocabulary and shards. Start with `preparation.py`, which drives it.

`builder.py` defines the stages. `pairs.py` implements them for parallel text, with `survey.py` and `scatter.py` as its
two passes over the corpus, and `streams.py` implements them for every other kind of data.
"""
