# @package _global_
# Rotary position embeddings (RoPE) rotate queries and keys by their position (Su et al., 2021).
model:
  positions: none
  variants:
    rotary:
      base: 10000
