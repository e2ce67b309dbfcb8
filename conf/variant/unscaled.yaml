# @package _global_
# Attention scores are not divided by the square root of the key width.
model:
  variants:
    unscaled: {}
