"""Find the spans of a text that a translation must copy: tags, numbers, URLs, placeholders, emoji and foreign words.

Every pattern starts only at the edge of a word or has a bounded length, so the search takes linear time.
"""

import re
from collections.abc import Iterable, Sequence

import regex

from polyhead.data_pipeline.robustness.normalisation import EMOJI
from polyhead.data_pipeline.text.words import UNSPACED
from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.data_pipeline.vocab.sentence_pieces import SentencePieces

_ATTRIBUTE = r"""\s{1,9}[\w:.@-]{1,60}\s?=\s?(?:"[^"]{0,2000}+"|'[^']{0,2000}+'|[^\s"'<>]{1,2000}+)"""
# `<Enter your name>` is text, so a tag's first attribute needs a value.
TAG = (
    rf"<(?P<slash>/?)(?P<name>[A-Za-z][A-Za-z0-9_:.-]{{0,60}}+)(?:{_ATTRIBUTE}(?:{_ATTRIBUTE}|\s[a-z-]{{1,30}}+){{0,40}}+)?"
    r"\s{0,9}(?P<empty>/?)>|<!--.{0,2000}?-->"
)
_C_TYPES = r"(?:hh?|ll?|z)?[sdifuxXocgep@]"
FORMAT = (  # These are the placeholders of printf, Qt, the shell, Python and most template languages.
    rf"%(?:[0-9]{{1,2}}\$|\(\w{{1,60}}\))?[-+#0]{{0,3}}[0-9]{{0,3}}(?:\.[0-9]{{1,2}})?{_C_TYPES}(?![a-z])"
    r"|%[0-9]{1,2}(?![0-9])|%[A-Z][A-Z_0-9]{1,60}%?|%%|\$\(\w{1,60}\)|\$\[\w{1,60}\]|\$[A-Za-z_][A-Za-z0-9_]{0,60}\$?"
    r"|\{\{[^{}]{1,80}\}\}|[$%#]?\{[\w.:!,#\[\]-]{0,60}\}"
)
_EDGE = r"(?<![A-Za-z0-9_])"
_IN_URL = rf"""[^\s<>"“”«»()\p{{Extended_Pictographic}}{UNSPACED}]"""
_URL_TAIL = rf"(?:{_IN_URL}|\({_IN_URL}{{0,200}}\))*(?<![.,;:!?'’\]])"
_ENDINGS = (
    "com|org|net|edu|gov|io|info|de|fr|uk|eu|jp|cn|ru|txt|pdf|html?|xml|json|csv|png|jpe?g|exe|zip|docx?|xlsx?|py"
)
_NAME = r"[A-Za-z0-9_-]{1,63}+"
_ADDRESSES = (
    rf"{_EDGE}(?i:[a-z]{{2,10}}://|www\.|mailto:){_URL_TAIL}",
    rf"(?<![A-Za-z0-9_.+-])[A-Za-z0-9_.+-]{{1,64}}+@{_NAME}(?:\.{_NAME})+",
    rf"(?<![A-Za-z0-9_.-]){_NAME}(?:\.{_NAME}){{0,5}}\.(?:{_ENDINGS})(?![A-Za-z0-9])(?:/{_URL_TAIL})?",
    rf"(?<![\w/.])(?:~|\.\.?)?(?:/\.?{_NAME}(?:\.{_NAME})*+){{2,}}/?|{_EDGE}[A-Z]:\\{_URL_TAIL}",
    rf"(?<![\w&])[@#][[\p{{L}}_]--[{UNSPACED}]][\w--[{UNSPACED}]]*+",
)
_CODES = (  # These are entities, identifiers such as max_size, and names such as A380 and 3D.
    r"&(?:amp|lt|gt|nbsp|#[0-9]{1,7}|#x[0-9A-Fa-f]{1,6});",
    rf"{_EDGE}(?:[A-Za-z]++(?:[0-9]|_[A-Za-z0-9])|[0-9]++[A-Z])[A-Za-z0-9_]*+",
)
NUMBER = r"[0-9]++(?:[.,:/-][0-9]++| [0-9]{3}(?![0-9]))*+"
_TELEPHONE = r"\+[0-9][0-9 ()-]{6,20}[0-9](?![0-9])"
STAND_INS = "\U000f0000-\U0010ffff"  # `placeholders` uses these private planes, so a text's own must be hidden too.

# A vocabulary holds only a part of these alphabets, so it knows all of one if it knows some.
_LARGE = ("Han", "Hiragana", "Katakana", "Hangul", "Ethiopic", "Yi", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
_PLAIN = re.compile(r"""[A-Za-z ,;!?'"()-]*+\.?""")
_BYTE = regex.compile(r"<0x..>")


class Spans:
    """This class finds the spans of texts for one model.

    Words and signs with a character that none of the vocabulary's `pieces` has are spans, unless that is None. Numbers
    are, apart from the `translated_numbers`, unless that is None.
    """

    def __init__(self, pieces: Sequence[str] | None = None, translated_numbers: Iterable[str] | None = None) -> None:
        kinds = [TAG, *_ADDRESSES, FORMAT, *_CODES, rf"(?:{EMOJI})++", f"[{STAND_INS}]"]
        if translated_numbers is not None:
            others = "|".join(map(regex.escape, translated_numbers))
            left_out = rf"(?!(?:{others})(?![.,:/-]?[0-9]| [0-9]{{3}}))" if others else ""
            kinds += [_TELEPHONE, rf"(?<![0-9]){left_out}(?P<number>{NUMBER})"]
        known = r"\p{L}\p{M}"
        if pieces is not None:
            text = "".join(piece for piece in pieces if not _BYTE.fullmatch(piece))
            large = "".join(rf"\p{{scx={name}}}" for name in _LARGE if regex.search(rf"\p{{sc={name}}}", text))
            small = regex.sub(rf"[{large}]", "", text) if large else text
            seen = regex.escape("".join(sorted({*small, *small.lower(), *small.upper()})), special_only=True)
            known, letter = f"{seen}{large}A-Za-z", rf"[[\p{{L}}\p{{M}}]--[{large or ' '}]]"
            word = rf"(?<!{letter}){letter}*?[\p{{L}}--[{known}]]{letter}*+"
            kinds += [rf"{word}(?:[ -]{word})*+", rf"[[\p{{S}}\p{{N}}%#@*§]--[{known}0-9]]++"]
        # In a match of a tag, the groups `name`, `slash` and `empty` describe it.
        self.pattern = regex.compile("(?V1)" + "|".join(kinds))
        self._suspicious = regex.compile(rf"""(?V1)[^[[\p{{L}}\p{{M}}]&&[{known}]] ,.;!?'"()、。，-]|\.\w""")

    @classmethod
    def of(cls, vocabulary: Vocabulary, translated_numbers: Iterable[str] | None) -> "Spans":
        """Return the spans of a model. Only SentencePiece's subwords show which letters it has seen."""
        return cls(
            vocabulary.pieces() if isinstance(vocabulary.tokenizer, SentencePieces) else None, translated_numbers
        )

    def find(self, text: str) -> Iterable[regex.Match[str]]:
        """Return the matches of all spans. Most sentences have only known letters, and are passed over quickly."""
        return () if _PLAIN.fullmatch(text) or not self._suspicious.search(text) else self.pattern.finditer(text)
