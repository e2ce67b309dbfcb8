"""This package imports models from Hugging Face, and exports them to Hugging Face and CTranslate2.

Start reading at from_huggingface.py, to_huggingface.py or to_ctranslate2.py. The folder architectures/ converts each
Hugging Face architecture. Throughout, "ours" means Polyhead's names and weights, and "theirs" the other library's. A
"shape" is a `ModelConfig`.
"""
