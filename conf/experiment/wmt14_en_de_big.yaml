# @package _global_
# Follow Vaswani et al., 2017: train Transformer-big on WMT14 En-De. The paper saved a checkpoint every 10 minutes,
# which at its 1.0 s a step is 600 steps.
defaults:
  - wmt14_en_de_base
  - override /model: big
  - _self_

run:
  dir: runs/wmt14_en_de_big
model:
  dropout: 0.3
train:
  max_steps: 300000
checkpoint:
  every_steps: 600
  keep_last: 20
