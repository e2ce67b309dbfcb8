# @package _global_
# Vaswani et al., 2017: Transformer-base on WMT14 En-De. Adam, its schedule, label smoothing and the search are the
# defaults. The paper saved every 10 minutes, which at its 0.4 s a step is 1,500 steps.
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
