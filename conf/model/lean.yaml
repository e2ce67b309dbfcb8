# This is `tiny` with fewer layers, above all in the decoder, so it gets further in a few minutes on a CPU.
encoder_layers: 3
decoder_layers: 2
width: 128
ffn_width: 256
heads: 4
