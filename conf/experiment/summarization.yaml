# @package _global_
# Train a model to summarize documents. To fine-tune an imported model, add train.init_from=MODEL.
defaults:
  - override /data: summaries
  - override /model: small

run:
  dir: runs/summarization
task:
  name: summarization
  fine_tuning_lr: 5.0e-5
  transformers_search: null
data:
  train: generated
model:
  norm: pre
optim:
  lr: 1.0e-3
  warmup_steps: 200
  schedule: linear
  clip_norm: 1.0
train:
  batch_tokens: 4096
  max_steps: 10000
decode:
  alpha: 1.0
  max_source_length: ${data.max_source_length}
  max_length: ${data.max_target_length}
  no_repeat_ngram: 3
eval:
  metric: rougeL
