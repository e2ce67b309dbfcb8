"""This package runs trained models on users' input. Nothing here imports DeepSpeed, W&B or Hydra.

Start reading at translator.py, the Python API. It calls text_to_text.py, which turns lines into search requests, and
an engine runs those (engines.py). classify.py, fill_mask.py and generate.py serve the models that are not
encoder-decoders. limits.py bounds every input, and precision.py runs a model in 16 bits.
"""
