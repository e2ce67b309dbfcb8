# @package _global_
# Train a model to reply in a conversation.
defaults:
  - override /data: dialogues
  - override /model: lean
  - override /optim: muon

run:
  dir: runs/dialogue
task:
  name: dialogue
  fine_tuning_lr: 5.0e-5
data:
  train: generated
  vocab_size: 2000
model:
  norm: pre
  dropout: 0.2
optim:
  lr: 3.0e-3
  warmup_steps: 50
  schedule: linear
train:
  batch_tokens: 1024
  max_steps: 600
  init: identity
  label_smoothing: 0.0
decode:
  max_source_length: ${data.max_source_length}
  max_length: ${data.max_target_length}
  no_repeat_ngram: 3
eval:
  every_steps: 250
  metric: perplexity
