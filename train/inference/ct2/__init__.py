"""This package translates through CTranslate2, for `--engine ctranslate2`. It starts without torch.

Start reading at decoder.py. conversion.py turns a model into CTranslate2's format, shortlist.py narrows its
output layer, and cache.py keeps the result.
"""
