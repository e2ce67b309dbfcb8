# @package _global_
# This combines the parts of most recent language models. Each is also a variant of its own.
defaults:
  - rotary
  - rms_norm
  - swiglu
  - grouped_query
