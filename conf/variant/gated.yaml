# @package _global_
# Gate each feed-forward network, with the model's own activation and width, as T5 1.1 does.
model:
  variants:
    gated: {}
