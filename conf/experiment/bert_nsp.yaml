# @package _global_
# This small BERT learns next-sentence prediction within minutes, at some cost to its masked language model.
defaults:
  - bert
  - _self_

run:
  dir: runs/bert_nsp
task:
  next_sentence_weight: 20.0
  matching_heads: true
data:
  max_length: 128
model:
  encoder_layers: 2
  dropout: 0.0
optim:
  kind: adam
  lr: 1.0e-3
  warmup_steps: 30
