# @package _global_
# Train a text classifier. It fine-tunes the BERT in train.init_from, or else trains a small model from scratch.
defaults:
  - override /data: labelled
  - override /model: tiny

run:
  dir: runs/bert_classifier
task:
  name: text_classification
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
  lr: 5.0e-4
  warmup_steps: 20
  schedule: linear
  betas: [0.9, 0.999]
  eps: 1.0e-6
  weight_decay: 0.01
  clip_norm: 1.0
train:
  batch_tokens: 512
  max_steps: 500
  label_smoothing: 0.0
eval:
  every_steps: 100
  metric: accuracy
checkpoint:
  every_steps: 0
