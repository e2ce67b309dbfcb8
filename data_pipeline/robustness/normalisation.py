"""Remove the differences between texts that a reader cannot see: odd spaces, invisible marks and decomposed accents."""

import unicodedata
from collections.abc import Sequence
from typing import Literal

import regex

Form = Literal["NFC", "NFD"]

EMOJI = r"(?=\p{Extended_Pictographic}|\p{Regional_Indicator}|[0-9#*]\ufe0f?\u20e3)\X"
# The joiners change how a word is written in Arabic script, in the scripts of India and Tibet, and in Burmese, Khmer
# and Mongolian.
_JOINING = r"[\u0600-\u0dff\u0f00-\u109f\u1780-\u18af\ufb50-\ufdff\ufe70-\ufefc]"
_MEANINGFUL = rf"{EMOJI}|(?<={_JOINING})[\u200c\u200d]+|\u200d(?={_JOINING})|[\u180b-\u180f]"
# A match is invisible. Its first group holds it if it carries meaning, so replacing it by that group cleans a text.
INVISIBLE = regex.compile(rf"(?V1)({_MEANINGFUL})|[[\p{{Default_Ignorable_Code_Point}}\p{{Cc}}]--[\s\x1c-\x1f]]")


def normalise(text: str, form: Form = "NFC") -> str:
    """Return the text without invisible marks, with single plain spaces, and in this Unicode normal form."""
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize(form, INVISIBLE.sub(r"\1", text))
    return " ".join(text.split())


def form_of(pieces: Sequence[str]) -> Form:
    """Return the normal form that most of a vocabulary's subwords are in, and so its training text too."""
    composed = sum(not unicodedata.is_normalized("NFD", piece) for piece in pieces)
    return "NFD" if sum(not unicodedata.is_normalized("NFC", piece) for piece in pieces) > composed else "NFC"
