# This is Transformer-big (Vaswani et al., 2017).
encoder_layers: 6
decoder_layers: 6
width: 1024
ffn_width: 4096
heads: 16
