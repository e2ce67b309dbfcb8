# Read text for a language model. The keys are described in docs/tasks/language_models.md.
defaults:
  - text
  - _self_

kind: documents
field: null
context: 128
document: file
pack_tokens: ${data.context}
