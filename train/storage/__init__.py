"""This package reads and writes what training keeps on disk: model folders, checkpoints and run folders.

Start with `model_folder.py`. A checkpoint is a model folder with more files, and a run folder holds both.
Everything is verified when it is read, and only what a run wrote is ever replaced or deleted.
"""
