# Read real corrections, or put mistakes into clean text. The keys are described in docs/tasks/grammar_correction.md.
defaults:
  - files
  - _self_

kind: corrections
target_lang: ${data.source_lang}
field: null
noise: 0.12
noise_seed: 1
noise_copies: 4
split_punctuation: false
