# Use Adam with the learning rate schedule of Vaswani et al., 2017.
kind: adam
lr: null  # null means the paper's peak learning rate: (model.width * warmup_steps) ^ -0.5
warmup_steps: 4000
schedule: inverse_sqrt
decay_fraction: 0.6
betas: [0.9, 0.98]
momentum: 0.95
eps: 1.0e-9
weight_decay: 0.0
embedding_decay: 0.0
clip_norm: 0.0
