# @package _global_
# Follow Ott et al., 2018: train Transformer-big on WMT16 En-De, with the batch of 128 GPUs at 3,584 tokens each.
defaults:
  - override /model: big

run:
  dir: runs/scaling_nmt
data:
  vocab_size: 32000
  pack_tokens: 1024
model:
  dropout: 0.3
optim:
  lr: 1.0e-3
  warmup_steps: 4000
  eps: 1.0e-8
train:
  batch_tokens: 458752
  max_steps: 20000
decode:
  penalty: fairseq
eval:
  every_steps: 300
checkpoint:
  every_steps: 300 # This is about one epoch.
  keep_last: 10
  final: average
  only_near_end: true
