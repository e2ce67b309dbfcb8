# @package _global_
# A table of model.max_positions learned position embeddings replaces the sinusoids (Gehring et al., 2017).
model:
  positions: learned
  variants:
    learned_positions: {}
