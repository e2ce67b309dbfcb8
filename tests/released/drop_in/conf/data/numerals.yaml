defaults:
  - text
  - _self_

kind: numerals
vocab_size: 280
pack_tokens: 64
