# @package _global_
# Train a model to correct grammar and spelling, on mistakes that are generated in clean text.
defaults:
  - override /data: corrections
  - override /model: lean
  - override /optim: muon

run:
  dir: runs/grammar_correction
task:
  name: grammar_correction
  fine_tuning_lr: 5.0e-5
  margin: 0.0
data:
  train: generated
  vocab_size: 2000
model:
  norm: pre
  dropout: 0.0
optim:
  lr: 5.0e-3
  warmup_steps: 60
  schedule: linear
train:
  batch_tokens: 1536
  max_steps: 2000
  init: identity
eval:
  every_steps: 1000
  metric: gleu
