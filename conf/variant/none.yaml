# @package _global_
# The Transformer as published.
