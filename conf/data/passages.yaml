# Read text for BERT's pre-training. The keys are described in docs/tasks/bert.md.
defaults:
  - text
  - _self_

kind: passages
field: null
max_length: 64
pack_tokens: 512
