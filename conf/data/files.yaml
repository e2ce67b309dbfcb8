# Read parallel text from your own files. Every key is described in docs/config.md.
defaults:
  - text
  - _self_

kind: pairs
source_lang: en
target_lang: de
columns: null
temperature: 1.0
clean: true
max_length: 256
max_ratio: 3.0
vocab_joint: true
pack_tokens: 256
