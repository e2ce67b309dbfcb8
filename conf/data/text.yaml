# All kinds of text share these keys.
header: null
quoted: null
encoding: null
keep_tags: null
vocabulary: null
vocab_size: 8000
vocab_kind: bpe
vocab_sample: 500000
