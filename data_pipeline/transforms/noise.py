"""Generate the kinds of mistakes that learners of English make. The spelling mistakes suit any alphabet."""

import re
from collections.abc import Callable, Sequence
from random import Random
from typing import TypeVar

import regex
import xxhash

from polyhead.data_pipeline.text.words import MARKS

Item = TypeVar("Item")

_ARTICLES = ("the", "a", "an")
_PREPOSITIONS = ("in", "on", "at", "to", "for", "of", "with", "from", "by", "about")
_FUNCTION_WORDS = {*_ARTICLES, *_PREPOSITIONS, "is", "are", "be", "it", "that", "and", "have", "has", "will", "do"}
_CONFUSED = (
    "the a|a an|is are|was were|is was|are were|has have|have had|do does|do did|be been being is|this these|"
    "that those|their there they|your you|its it|then than|to too|much many|less fewer|who which that|"
    "other others another|will would|can could|people person peoples|children child childs|"
    "men man|women woman|life lives live|me my|him his he|them they|us our we|good well|"
    "lose loose|affect effect|advice advise|whether weather|"
    "know knew known|go went gone|make made|take took taken|see saw seen|get got|think thought|give gave given|"
    "find found|buy bought|become became|choose chose|pay paid payed|say said|teach taught|spend spent|feel felt"
)
_CONFUSION_SETS: dict[str, list[str]] = {}
for _words in [*map(str.split, _CONFUSED.split("|")), _PREPOSITIONS]:
    for _word in _words:
        _CONFUSION_SETS.setdefault(_word, []).extend(other for other in _words if other != _word)

# This maps a word's suffix to the wrong suffixes that may replace it.
_ENDINGS = {
    "ies": ("y", "ys"),
    "ing": ("", "e", "ed"),
    "ed": ("", "e", "ing"),
    "ly": ("", "lly"),
    "es": ("e", ""),
    "ss": ("s", "sses"),
    "s": ("",),
    "y": ("ies", "ys"),
    "e": ("es", "es", "es", "ed", "ing"),
    "": ("s", "s", "s", "ed", "ing"),
}
_SOUNDS = "ie:ei ei:ie ph:f c:s c:k s:c s:z z:s ck:k th:t ou:o ou:u ea:e ea:ee ee:ea y:i i:y w:v tion:sion ance:ence "
_SOUNDS += "ence:ance ent:ant ant:ent able:ible ful:full er:ar or:er qu:k x:s gh: wh:w"
_ALIKE = [tuple(pair.split(":")) for pair in _SOUNDS.split()]
_VOWELS = "aeiou"
# The key says whether combining marks belong to their words, as they do for `regex` and do not for `re`.
_WORD = {marks: engine.compile(r"(?s)(\W*)((?:.*\w)?)(\W*)") for marks, engine in enumerate((re, regex))}
_CLITIC = {marks: engine.compile(r"(?i)(?<=\w)(n't|'(?:s|m|d|re|ve|ll))\b") for marks, engine in enumerate((re, regex))}
_LETTERS = regex.compile(rf"\p{{L}}[\p{{L}}{MARKS}]*")
_FULL_STOP = r"""\.(?=["')\]]*\s*$)|(?<=[a-z]{3})\.(?=\s+[A-Z])"""  # This avoids the full stops of abbreviations.
_PUNCTUATION = re.compile(rf"""(\.\.\.|[;!?()\[\]"%$]|[,:](?!\d)|(?<!\d)[,:]|{_FULL_STOP})""")


def split_punctuation(text: str, *, marks: bool = True) -> str:
    """Put spaces around punctuation and before clitics, as learner corpora do: `I do n't , sir .`

    `marks` is as in `corrupt`.
    """
    text = text.translate({0x2019: "'", 0x2018: "'", 0x201C: '"', 0x201D: '"'})
    return " ".join(_PUNCTUATION.sub(r" \1 ", _CLITIC[marks].sub(r" \1", text)).split())


def corrupt(text: str, rate: float, seed: int, copy: int = 0, *, marks: bool = True) -> str:
    """Return the text with mistakes in a fraction `rate` of its words, on average.

    The result depends only on the arguments, and each value of `copy` draws its mistakes anew. Without `marks`,
    a combining mark counts as punctuation, which reproduces the first edition's shards.
    """
    random = Random(xxhash.xxh3_64_intdigest(f"{seed} {copy} {text}".encode()))
    return _Noise(random.random, marks).corrupt(text, rate)


class _Noise:
    """This class draws the mistakes of one text from a stream of uniform random numbers."""

    def __init__(self, uniform: Callable[[], float], marks: bool) -> None:
        self._marks = marks
        self._uniform = uniform  # `random()` is the only method of `Random` that is stable across Python versions.

    def _pick(self, items: Sequence[Item]) -> Item:
        return items[int(self._uniform() * len(items))]

    def corrupt(self, text: str, rate: float) -> str:
        rate *= 2 * self._uniform()  # Some writers make more mistakes than others.
        words, written = text.split()[::-1], []
        while words:
            word = words.pop()
            if "," in word and self._uniform() < 3 * rate:  # Commas are what learners leave out most often.
                word = word.removesuffix(",")
            if word and self._uniform() < rate:
                word = self._mistake(word, words)
            written.append(word)
        return " ".join(filter(None, written)) or text

    def _mistake(self, word: str, following: list[str]) -> str:
        """Return the text that replaces a word. It may consume the next word, which is the last of `following`."""
        before, core, after = _WORD[self._marks].fullmatch(word).groups()
        chance = self._uniform()
        if not core:
            return "" if chance < 0.5 else word
        if chance < 0.07:
            return f"{self._pick([*_ARTICLES[:2], 'the', self._pick(_PREPOSITIONS), word])} {word}"
        if chance < 0.09:
            return f"{word} ," if following[:1] == ["."] else f"{word},"
        if chance < 0.13 and following and not after:
            return f"{following.pop()} {word}" if chance < 0.115 else word + following.pop()
        return before + self._changed(core) + after

    def _changed(self, word: str) -> str:
        lower, chance = word.lower(), self._uniform()
        if "'" in word:
            return word.replace("'", "")
        if not (_LETTERS.fullmatch(word) if self._marks else word.isalpha()):
            return word
        if word != lower and chance < 0.6:
            return lower
        if lower in _FUNCTION_WORDS and chance < 0.5:
            return ""
        if lower in _CONFUSION_SETS and chance < 0.85:
            rival = self._pick(_CONFUSION_SETS[lower])
            return rival.capitalize() if word != lower else rival
        if len(word) > 3 and word.isascii() and chance < 0.3:
            ending = next(ending for ending in _ENDINGS if word.endswith(ending))
            return word.removesuffix(ending) + self._pick(_ENDINGS[ending])
        if chance > 0.98:
            return word.capitalize()
        return self._misspelt(word) if len(word) > 2 else word

    def _misspelt(self, word: str) -> str:
        chance, at = self._uniform(), self._pick(range(1, len(word)))  # the first letter is seldom wrong
        if chance < 0.25 and (doubled := re.search(r"(.)\1", word)):
            return word[: doubled.start()] + word[doubled.start() + 1 :]
        if chance < 0.3 and (alike := [pair for pair in _ALIKE if pair[0] in word[1:]]):
            right, wrong = self._pick(alike)
            return word[0] + word[1:].replace(right, wrong, 1)
        if chance < 0.5 and (vowels := [place for place in range(1, len(word)) if word[place] in _VOWELS]):
            at = self._pick(vowels)
            return word[:at] + self._pick(_VOWELS.replace(word[at], "")) + word[at + 1 :]
        if chance < 0.7:
            return word[:at] + word[at + 1 :]
        if chance < 0.8 and at + 1 < len(word):
            return word[:at] + word[at + 1] + word[at] + word[at + 2 :]
        letters = word.lower() + _VOWELS * word.isascii()
        if chance < 0.94:
            return word[:at] + (word[at] if chance < 0.87 else self._pick(letters)) + word[at:]
        return word[:at] + self._pick(letters) + word[at + 1 :]
