"""Check that a vocabulary which the user gave can spell the text. One that Polyhead learns always can."""

import logging
from collections.abc import Iterable, Sequence

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.vocab import Vocabulary

log = logging.getLogger(__name__)

MOST_UNKNOWN = 0.1  # Training text is refused if more than this share of its characters is unknown.
_CHARACTERS = 1000  # This much of each text is looked at.


def unknown_share(vocabulary: Vocabulary, texts: Sequence[str], side: str) -> float:
    """Return the share of the characters, white space aside, that encoding turns into UNK.

    Counting tokens would hide the loss, since one UNK may stand for a whole sentence of Chinese.
    """
    unknown, lost = vocabulary.specials.unknown, 0
    texts = [text[:_CHARACTERS] for text in texts]
    for text, ids in zip(texts, vocabulary.tokenize(texts, side), strict=True):
        if unknown is not None and unknown in ids:
            known = vocabulary.decode([number for number in ids if number != unknown])
            lost += max(ids.count(unknown), _length(text) - _length(known))
    return min(1, lost / max(1, sum(map(_length, texts))))


def _length(text: str) -> int:
    return len("".join(text.split()))


def check(vocabulary: Vocabulary, samples: Iterable[tuple[str, str, Sequence[str], bool]]) -> list[str]:
    """Log and return a warning for each sample that has unknown characters, or raise an error if one has many.

    A sample is its name in messages, its side, its texts, and whether it may be refused.
    """
    warnings = []
    for name, side, texts, may_refuse in samples:
        if share := unknown_share(vocabulary, texts, side):
            amount = f"{share:.1%}" if share >= 0.001 else "under 0.1%"
            problem = f"{amount} of the characters in {name} are unknown to the vocabulary, and become ⁇."
            if may_refuse and share > MOST_UNKNOWN:
                raise InputError(
                    f"{problem} The limit is {MOST_UNKNOWN:.0%}. Set data.vocabulary or train.init_from to one that "
                    "knows this script or has byte fallback, or leave both unset to have one learnt."
                )
            warnings.append(problem)
    for warning in warnings:
        log.warning("%s", warning)
    return warnings
