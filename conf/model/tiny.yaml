# This model suits small corpora and CPUs (Wu et al., 2021).
encoder_layers: 4
decoder_layers: 4
width: 128
ffn_width: 256
heads: 4
