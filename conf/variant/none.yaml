# @package _global_
# This is the Transformer as published.
