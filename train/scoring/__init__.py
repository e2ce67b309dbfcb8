"""This package scores a model's outputs against references. Nothing here imports torch.

Start reading at metrics.py for translation (BLEU, chrF and TER), or at rewrites.py for the other text-to-text tasks.
"""
