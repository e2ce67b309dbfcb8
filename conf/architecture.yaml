# @package model
# All the sizes in model/ share these settings. The keys are described in docs/config.md and docs/variants.md.
key_width: null
value_width: null
norm: post
norm_epsilon: 1.0e-5
activation: relu
positions: sinusoidal
max_positions: 512
scale_embeddings: true
embedding_norm: false
output_bias: false
biases: true
tied_embeddings: all
scale_output: false
dropout: 0.1
attention_dropout: 0.0
activation_dropout: 0.0
window: null
variants: {}
