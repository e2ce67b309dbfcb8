# Read conversations. The keys are described in docs/tasks/dialogue.md.
defaults:
  - files
  - _self_

kind: dialogues
target_lang: ${data.source_lang}
field: null
replier: null
max_source_length: 128
max_target_length: 64
max_length: 1000000
max_ratio: null
