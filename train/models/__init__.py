"""Whole models, made of the layers in `nn`."""
