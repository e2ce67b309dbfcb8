"""Give a sentence in capitals or in title case the letter case that a model was trained on.

The vocabulary serves as the truecasing model: a word's usual spelling is the one that takes the fewest subwords.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

import regex

from polyhead.data_pipeline.text.languages import primary
from polyhead.data_pipeline.vocab import Vocabulary

WORD = regex.compile(r"\p{Cased}[\p{Cased}\p{M}]*+(?:['’-][\p{Cased}\p{M}]++)*+")
SAVING = 0.1  # A sentence is recased only if that saves this share of its tokens. Text as usual saves none.

_UPPER, _LOWER = regex.compile(r"\p{Lu}"), regex.compile(r"(?V1)[\p{Ll}--ß]")
_ENGLISH = ("I", "I'm", "I've", "I'll", "I'd")
_DOTTED = ("tr", "az")  # These languages pair i with İ, and ı with I.
_MOST_WORDS, _FEWEST_USES = 1000, 3


class Truecaser:
    """A truecaser recases the sources of one model. `cased_words` override what its vocabulary suggests."""

    def __init__(self, vocabulary: Vocabulary, language: str, cased_words: Iterable[str] = ()) -> None:
        self._vocabulary, self._is_dotted = vocabulary, primary(language) in _DOTTED
        known = [*_ENGLISH * (primary(language) == "en"), *cased_words]
        self._known = {self._lower(word): word for word in known}
        self._tokens = lru_cache(1 << 16)(self._count)

    def __call__(self, sentence: str) -> tuple[str, bool]:
        """Return the sentence as the model should read it, and whether its translation belongs in capitals."""
        words = WORD.findall(sentence)
        is_upper = len(_UPPER.findall(sentence)) > max(1, 4 * len(_LOWER.findall(sentence)))
        if not (is_upper or _is_title(words)):
            return sentence, False
        usual = [self._spelling(word, is_first=not place) for place, word in enumerate(words)]
        if sum(map(self._tokens, usual)) > (1 - SAVING) * sum(map(self._tokens, words)):
            return sentence, False
        spellings = iter(usual)
        return WORD.sub(lambda _: next(spellings), sentence), is_upper

    def mistakes(self, sentences: Sequence[str]) -> list[str]:
        """Return the frequent words that these sentences mostly spell in another case than this truecaser would."""
        usual: dict[str, tuple[str, int]] = {}
        for word, count in Counter(word for text in sentences for word in WORD.findall(text)[1:]).most_common():
            usual.setdefault(self._lower(word), (word, count))
        frequent = (word for word, count in usual.values() if count >= _FEWEST_USES)
        return [word for word in frequent if self._spelling(word, is_first=False) != word][:_MOST_WORDS]

    def _spelling(self, word: str, *, is_first: bool) -> str:
        lower = self._lower(word)
        capital = in_capitals(lower[0], "tr" if self._is_dotted else "") + lower[1:]
        # Of equally short spellings, the first wins.
        usual = self._known.get(lower) or min((lower, capital, lower.title(), word), key=self._tokens)
        return capital if is_first and usual == lower and self._tokens(capital) <= self._tokens(lower) else usual

    def _lower(self, word: str) -> str:
        return (word.replace("I", "ı").replace("İ", "i") if self._is_dotted else word).lower()

    def _count(self, word: str) -> int:
        return len(self._vocabulary.tokenize([word])[0])


def _is_title(words: list[str]) -> bool:
    """Return whether three or more words have capitals, and all the others are fewer and as short as "with"."""
    small = [word for word in words if not word[0].isupper()]
    return (
        len(words) - len(small) >= max(3, len(small) + 1) and sum(len(word) > 4 for word in small) <= len(words) // 10
    )


def in_capitals(text: str, language: str) -> str:
    """Return the text in capitals. German's ß becomes ẞ, which unlike SS loses nothing."""
    return (text.replace("i", "İ") if primary(language) in _DOTTED else text).replace("ß", "ẞ").upper()
