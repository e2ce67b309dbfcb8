# @package _global_
# This is a first run on the generated corpus, sized for two CPU cores.
defaults:
  - override /model: tiny

run:
  dir: runs/quickstart
data:
  train: generated
  vocab_size: 1000
  pack_tokens: 128
model:
  norm: pre
  dropout: 0.0
optim:
  lr: 2.0e-3
  warmup_steps: 60
  schedule: linear
  clip_norm: 1.0
train:
  batch_tokens: 768
  max_steps: 400
eval:
  every_steps: 200
checkpoint:
  every_steps: 200
