"""Scripts that put no spaces between words."""

# A character class's inside: Thai and Lao, Burmese, Khmer, CJK punctuation and kana, Han, full-width forms.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uff00-\uffef\U00020000-\U0003ffff"
