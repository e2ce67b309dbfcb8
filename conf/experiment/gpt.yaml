# @package _global_
# Train a causal language model in GPT-2's form, sized for a megabyte of text and two CPU cores.
defaults:
  - override /data: documents
  - override /model: tiny
  - override /optim: muon

run:
  dir: runs/gpt
task:
  name: gpt
  fine_tuning_lr: 1.0e-4
data:
  train: generated
  vocab_size: 1000
model:
  encoder_layers: 0
  norm: pre
  activation: gelu_tanh
  positions: learned
  max_positions: ${data.context}
  scale_embeddings: false
  dropout: 0.1
optim:
  lr: 5.0e-3
  warmup_steps: 60
  schedule: linear
train:
  batch_tokens: 2048
  max_steps: 1500
  label_smoothing: 0.0
eval:
  every_steps: 500
  metric: loss
checkpoint:
  every_steps: 500
