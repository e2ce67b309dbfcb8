run:
  dir: adam
  seed: 1
  hang_seconds: 300.0
task:
  name: translation
  fine_tuning_lr: null
data:
  header: null
  quoted: null
  encoding: null
  kind: pairs
  train: train
  valid: valid
  test: auto
  dir: shards
  pack_tokens: 64
  cache_dir: null
  cache_gb: 10.0
  vocabulary: null
  vocab_size: 360
  vocab_kind: bpe
  vocab_sample: 500000
  source_lang: en
  target_lang: de
  columns: null
  temperature: 1.0
  clean: true
  max_length: 256
  max_ratio: 3.0
  vocab_joint: true
model:
  encoder_layers: 1
  decoder_layers: 1
  width: 8
  ffn_width: 32
  heads: 2
  key_width: null
  value_width: null
  norm: post
  norm_epsilon: 1.0e-05
  activation: relu
  positions: sinusoidal
  max_positions: 512
  scale_embeddings: true
  embedding_norm: false
  output_bias: false
  dropout: 0.1
  attention_dropout: 0.0
  activation_dropout: 0.0
  window: null
  variants: {}
optim:
  kind: adam
  lr: 0.003
  warmup_steps: 2
  schedule: inverse_sqrt
  decay_fraction: 0.6
  betas:
  - 0.9
  - 0.98
  momentum: 0.95
  eps: 1.0e-09
  weight_decay: 0.0
  embedding_decay: 0.0
  clip_norm: 0.0
train:
  batch_tokens: 200
  micro_batch_tokens: auto
  max_steps: 40
  max_minutes: null
  init: xavier
  init_from: null
  label_smoothing: 0.1
  subword_dropout: 0.0
  kernels: fast
  cuda_graphs: true
  activation_checkpointing: false
  profile_steps: 0
zero:
  stage: 1
  offload: false
precision: auto
decode:
  beam: 4
  alpha: 0.6
  penalty: gnmt
  split_sentences: true
  max_source_length: 256
  min_length: 1
  max_length: null
  no_repeat_ngram: 0
log:
  every_steps: 1
eval:
  every_steps: 1000
  beam: 1
  metric: bleu
  patience: null
checkpoint:
  every_steps: 1000
  every_minutes: 30.0
  keep_last: 1
  final: auto
wandb:
  mode: disabled
  project: polyhead
  entity: null
  name: null
  group: null
  artifact: false
slurm:
  nodes: 1
  gpus_per_node: 1
  gpu_type: null
  cpus_per_task: null
  memory: null
  time: null
  partition: null
  account: null
  qos: null
  options: []
  modules: []
  setup: []
  container: null
  container_runtime: null
  mounts: []
  python: null
  notice_seconds: 180
  max_requeues: 20
  prepare_partition: null
  prepare_parts: 1
  watch: false
chosen: {}
