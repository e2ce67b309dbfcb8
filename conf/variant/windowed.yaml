# @package _global_
# Sliding-window self-attention sees at most model.window positions away (Vaswani et al., 2017, section 4).
model:
  window: 32
  variants:
    windowed: {}
