# @package _global_
defaults:
  - override /data: numerals
  - override /model: tiny

run:
  dir: run
task:
  name: counting
data:
  train: generated
model:
  encoder_layers: 0
  width: 16
train:
  batch_tokens: 128
  max_steps: 3
eval:
  metric: loss
wandb:
  mode: disabled
