# Read texts that have one class each. The keys are described in docs/tasks/bert.md.
defaults:
  - text
  - _self_

kind: labelled
columns: null
max_length: 128
pack_tokens: 128
