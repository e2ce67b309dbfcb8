"""Learning a vocabulary that gives back every character it was given."""

import io
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import sentencepiece

from polyhead.data_pipeline.errors import InputError

UNK, BOS, EOS, PAD = range(4)
SPACE_MARK = "▁"

_FIXED = 4 + 256  # pieces: the special symbols and the bytes
_COVERAGE = 0.9999
_ALPHABET_SHARE = 2 / 3  # of the other pieces, the most that single characters get
_ALPHABET_SAMPLE = 20_000  # sentences

OPTIONS: dict[str, Any] = {
    "hard_vocab_limit": False,
    "byte_fallback": True,
    "character_coverage": _COVERAGE,
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "max_sentence_length": 1 << 15,
    "unk_id": UNK,
    "bos_id": BOS,
    "eos_id": EOS,
    "pad_id": PAD,
    "minloglevel": 2,
}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def learn(sentences: Sequence[bytes], size: int, kind: str = "bpe", tags: Sequence[str] = ()) -> bytes:
    """A SentencePiece model of `size` pieces, or as many as the text supports. Rare characters are spelt in bytes."""
    room = size - _FIXED - len(tags)
    if room < 3:
        raise InputError(
            f"data.vocab_size={size} is too small: the 256 bytes and the special symbols alone take "
            f"{size - room} pieces."
        )
    symbols: dict[str, Any] = {"user_defined_symbols": [SPACE_MARK + tag for tag in tags]} if tags else {}
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(_within_alphabet(sentences, int(room * _ALPHABET_SHARE))),
            model_writer=model,
            vocab_size=size,
            model_type=kind,
            num_threads=cores(),
            **OPTIONS,
            **symbols,
        )
    except (RuntimeError, ValueError) as error:
        raise InputError(f"cannot learn a vocabulary of data.vocab_size={size} from this text: {error}") from None
    return model.getvalue()


def _within_alphabet(sentences: Sequence[bytes], most: int) -> Iterable[bytes]:
    """Hide all but the `most` commonest characters, where those of Chinese, say, would leave no room for words."""
    counts = Counter(b"".join(sentences[:: len(sentences) // _ALPHABET_SAMPLE + 1]).decode())
    kept = dict(counts.most_common(most))
    if len(kept) == len(counts) or sum(kept.values()) > _COVERAGE * counts.total():
        return sentences
    rare = re.compile(f"[^ {re.escape(''.join(kept))}]+")
    return (rare.sub(" ", sentence.decode()).encode() for sentence in sentences)
