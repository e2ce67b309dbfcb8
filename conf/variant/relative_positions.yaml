# @package _global_
# Self-attention uses clipped relative positions instead of absolute ones (Shaw et al., 2018).
model:
  positions: none
  variants:
    relative_positions:
      clip: 16
