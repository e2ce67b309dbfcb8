r"""Find the words of a text in any script.

Python's `\w`, `\b` and `str.isalpha` leave out combining marks, so they part a word at each vowel sign of Hindi or
Thai, and at each accent of decomposed text. The patterns here use the `regex` library, which knows Unicode properties.
"""

import regex

# Each of these is the inside of a character class, for `re` as well as for `regex`. The first holds Chinese and
# Japanese: their punctuation, kana, Han and full-width forms. The second adds the scripts that put spaces between
# sentences but not between words: Thai and Lao, Burmese, Khmer and the Tai scripts.
CJK = "\u3001-\u30ff\u31f0-\u31ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff"
UNSPACED = CJK + "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u1950-\u19df\u1a20-\u1aaf\uaa60-\uaadf"

# This is the inside of a `regex` character class for what belongs to the character before it: combining marks, the two
# zero-width joiners, the vowel AM of Thai and Lao, and the modifiers of emoji.
MARKS = r"\p{M}\p{GCB=Extend}\p{GCB=SpacingMark}\u200d"

_SPACED = rf"[[\p{{L}}\p{{N}}_]--[{UNSPACED}]]"
_INVISIBLE = r"[\xad\u2060\u180e]"  # A soft hyphen, a word joiner or Mongolian's vowel separator parts no word.
_STACKED = r"[\u1039\u17d2\u1a60]\p{L}"  # This is a consonant that Burmese, Khmer or Tai Tham writes under another.

# A match is a word with its marks, or any other character but white space with its marks. In a script without spaces,
# each character is a word.
WORD = regex.compile(
    rf"{_SPACED}(?:[{_SPACED}{MARKS}]++|{_INVISIBLE}++(?={_SPACED}))*+|[^\s\x1c-\x1f](?:{_STACKED}|[{MARKS}])*+",
    regex.VERSION1,
)


def words(text: str) -> list[str]:
    """Return the words and the punctuation marks of a text, in order and as they are written."""
    return WORD.findall(text)
