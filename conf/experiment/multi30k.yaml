# @package _global_
# Multi30k En-De, and a good start for any corpus of some ten thousand pairs.
defaults:
  - override /model: tiny

run:
  dir: runs/multi30k
data:
  train: multi30k
  vocab_size: 4000
  pack_tokens: 128
model:
  norm: pre
optim:
  lr: 3.0e-3
  warmup_steps: 200
  schedule: linear
  clip_norm: 1.0
train:
  batch_tokens: 1536
  max_steps: 6000
