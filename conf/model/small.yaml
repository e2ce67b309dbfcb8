# This model has half the depth and half the width of `base`.
encoder_layers: 3
decoder_layers: 3
width: 256
ffn_width: 1024
heads: 4
