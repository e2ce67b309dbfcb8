# @package _global_
# RMSNorm replaces LayerNorm: it subtracts no mean and adds no bias (Zhang and Sennrich, 2019).
model:
  variants:
    rms_norm: {}
