# @package _global_
# Pre-train a BERT that is sized for a megabyte of text and two CPU cores. With train.init_from it takes that model's
# sizes.
defaults:
  - override /data: passages
  - override /model: tiny
  - override /optim: muon

run:
  dir: runs/bert
task:
  name: masked_lm
  mask_rate: 0.15
  next_sentence: true
  next_sentence_weight: 1.0
  matching_heads: false
  fine_tuning_lr: 5.0e-5
data:
  train: generated
  vocab_size: 4000
model:
  decoder_layers: 0
  activation: gelu
  positions: learned
  max_positions: ${data.max_length}
  scale_embeddings: false
  embedding_norm: true
optim:
  lr: 3.0e-3
  warmup_steps: 100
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
