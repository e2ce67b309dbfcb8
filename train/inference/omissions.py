"""This module tells from lengths alone whether a translation has probably left out much of its source."""

import re

from polyhead.data_pipeline.text import sentences

# A character of these scripts says as much as this many letters of an alphabet: Han, and the syllables of Japanese,
# Korean and Ethiopic. The weights bring the lengths of real translations near those of their English sources.
_DENSE = (
    (re.compile("[\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]"), 4.0),
    (re.compile("[\u3041-\u30ff\uac00-\ud7a3\u1200-\u139f]"), 2.2),
)
_REPEATED = re.compile(r"(.)\1{2,}")  # Padding, a row of dots or a rule says no more for being long.

# An output is far shorter if it has less than this share of the source's length, less some letters that allow for how
# much short texts vary. The second share applies if it has fewer sentences as well.
_SHARE, _SHARE_WITH_FEWER_SENTENCES, _SLACK = 0.5, 0.75, 5


def is_far_shorter(source: str, output: str, source_lang: str, target_lang: str) -> bool:
    """Return whether `output` is too short to be a whole translation of `source`."""
    if (written := _letters(output) + _SLACK) >= _SHARE_WITH_FEWER_SENTENCES * _letters(source):
        return False
    expected = _letters(_REPEATED.sub(r"\1\1", source))
    if written < _SHARE * expected:
        return True
    return written < _SHARE_WITH_FEWER_SENTENCES * expected and (
        len(sentences.split(output, target_lang)) < len(sentences.split(source, source_lang))
    )


def _letters(text: str) -> float:
    """Return the length of a text in the letters of an alphabet."""
    return len(text) + (0 if text.isascii() else sum((weight - 1) * len(s.findall(text)) for s, weight in _DENSE))
