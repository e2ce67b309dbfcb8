# @package _global_
# Follow Vaswani et al., 2017: train Transformer-big on WMT14 En-Fr.
defaults:
  - wmt14_en_de_big
  - _self_

run:
  dir: runs/wmt14_en_fr_big
data:
  train: wmt14_en_fr
  target_lang: fr
  vocab_size: 32000
model:
  dropout: 0.1
