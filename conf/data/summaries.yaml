# Read documents and their summaries. The keys are described in docs/tasks/summarization.md.
defaults:
  - files
  - _self_

kind: summaries
target_lang: ${data.source_lang}
max_source_length: 512
max_target_length: 128
summary_list: references
max_length: 1000000
max_ratio: null
