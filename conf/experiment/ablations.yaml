# @package _global_
# docs/variants.md compares the variants on this baseline: Multi30k with Muon and sinusoidal positions.
defaults:
  - override /model: lean
  - override /optim: muon

run:
  dir: runs/ablations
data:
  train: multi30k
  vocab_size: 4000
  pack_tokens: 128
model:
  norm: pre
optim:
  lr: 5.0e-3
  warmup_steps: 60
  schedule: linear
train:
  batch_tokens: 1536
  max_steps: 6000
  init: identity
