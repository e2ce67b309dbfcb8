# @package _global_
# Train a Transformer-XL (Dai et al., 2019), sized for a megabyte of text and two CPU cores.
defaults:
  - override /data: documents
  - override /model: tiny
  - override /optim: muon

run:
  dir: runs/transformer_xl
task:
  name: transformer_xl
  memory: ${data.context}
  eval_memory: null
data:
  train: generated
  vocab_size: 2000
  context: 64
model:
  encoder_layers: 0
  norm: pre
  positions: none
  dropout: 0.1
optim:
  lr: 5.0e-3
  warmup_steps: 60
  schedule: linear
train:
  batch_tokens: 2048
  max_steps: 800
  label_smoothing: 0.0
eval:
  every_steps: 400
  metric: loss
checkpoint:
  every_steps: 400
