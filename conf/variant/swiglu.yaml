# @package _global_
# The feed-forward network is gated with SwiGLU (Shazeer, 2020).
model:
  variants:
    swiglu: {}
