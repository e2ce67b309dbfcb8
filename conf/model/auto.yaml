# The model is sized for the corpus and the budget; see docs/recipe.md.
encoder_layers: auto
decoder_layers: auto
width: auto
ffn_width: auto
heads: auto
