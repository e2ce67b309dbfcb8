# This is Transformer-base (Vaswani et al., 2017).
encoder_layers: 6
decoder_layers: 6
width: 512
ffn_width: 2048
heads: 8
