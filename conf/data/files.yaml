# Read parallel text from your own files. Every key is described in docs/config.md.
defaults:
  - text
  - _self_

kind: pairs
source_lang: en
target_lang: de
directions: null
general: null
columns: null
temperature: auto
mixture: null
monolingual:
  target: null
  source: null
  backward_model: null
clean: true
max_length: 256
max_ratio: 3.0
filter: false
filter_threshold: 0.5
vocab_joint: true
extend_vocabulary: false
trim_vocabulary: false
related: null
pack_tokens: 256
