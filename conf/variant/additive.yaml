# @package _global_
# Additive attention computes its scores as v . tanh(q + k) (Bahdanau et al., 2015).
model:
  variants:
    additive: {}
