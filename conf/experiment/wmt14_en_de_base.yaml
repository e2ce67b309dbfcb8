# @package _global_
# Follow Vaswani et al., 2017: train Transformer-base on WMT14 En-De. Adam, the learning rate schedule, label smoothing
# and beam search keep their defaults. The paper saved a checkpoint every 10 minutes, which at its 0.4 s a step is 1,500
# steps.
run:
  dir: runs/wmt14_en_de_base
data:
  train: wmt14_en_de
  vocab_size: 37000
  pack_tokens: 1024
train:
  batch_tokens: 25000
  max_steps: 100000
eval:
  every_steps: 3000
checkpoint:
  every_steps: 1500
  keep_last: 5
  final: average
  only_near_end: true # An H100 takes 1,500 steps in about a minute, and only the last checkpoints are averaged.
