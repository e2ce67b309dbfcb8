# @package _global_
# This is our recipe as tuned for Multi30k En-De and ten minutes on two cores; see docs/recipe.md.
defaults:
  - override /usual_variant: rotary
  - override /model: lean
  - override /optim: muon

run:
  dir: runs/multi30k
data:
  train: multi30k
  vocab_size: 7000
  pack_tokens: 128
model:
  norm: pre
  output_bias: true
  dropout: 0.1
optim:
  lr: 1.0e-2
  warmup_steps: 60
  schedule: linear
  momentum: 0.9
  embedding_decay: 0.1
train:
  batch_tokens: 1792
  max_steps: 6000
  init: identity
decode:
  alpha: 1.4
