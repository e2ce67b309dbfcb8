# @package _global_
# Use T5's learned bias for each bucket of distances (Raffel et al., 2020), in place of absolute positions.
model:
  positions: none
  variants:
    relative_bias:
      buckets: 32
      max_distance: 128
