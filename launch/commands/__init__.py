"""This package has one module for each command of `polyhead`. Its `main(arguments)` returns the exit status.

A module's docstring is the command's help, and the first sentence is its line in `polyhead --help`. Most commands
import torch only after parsing their arguments, so that help and usage errors come quickly. Start with `translate.py`.
"""
