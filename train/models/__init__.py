"""This package builds whole models from the layers in `nn`. Start reading at `seq2seq.py`, the translation model."""
