"""This folder handles plain text.

`languages.py` identifies its language, and `words.py` finds its words. `sentences.py` splits and joins it, with the
help of `abbreviations.py`, and `subwords.py` cuts a sentence that is too long for a model.
"""
