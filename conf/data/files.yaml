# Your own files. Every key is described in docs/config.md.
train: null
valid: null
test: null
source_lang: en
target_lang: de
dir: ${run.dir}/data
vocabulary: null
vocab_size: 8000
pack_tokens: 256
clean: true
max_length: 256
