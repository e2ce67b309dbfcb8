# @package _global_
# Train a Vision Transformer, sized for small images and two CPU cores. With train.init_from it takes that model's
# sizes.
defaults:
  - override /data: images
  - override /model: tiny
  - override /optim: muon

run:
  dir: runs/vit
task:
  name: image_classification
  patch_size: 7
  mean: [0.5]
  std: [0.5]
  crop: 1.0
  shift: 0.04
  flip: true
  erase: 0.0
  fine_tuning_lr: 1.0e-4
data:
  train: generated
model:
  decoder_layers: 0
  norm: pre
  activation: gelu
  positions: learned
  scale_embeddings: false
  dropout: 0.0
optim:
  lr: 3.0e-3
  warmup_steps: 100
  schedule: linear
train:
  batch_tokens: 128  # This counts images.
  max_steps: 3000
eval:
  every_steps: 500
  metric: accuracy
checkpoint:
  every_steps: 500
