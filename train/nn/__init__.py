"""This package holds the layers that all models share.

Start reading at `stack.py`, then `blocks.py` and `attention.py`. `config.py` defines a model's settings, and
`variant.py` says how a variant replaces a part.
"""
