"""This package takes optimizer steps through DeepSpeed ZeRO. Start with `engine.py`, which alone imports DeepSpeed."""
