"""Subword dropout: now and then, a token is spelt as the two pieces that it was merged from.

This is BPE-dropout (Provilkov et al., 2020) cut down to the last merge, which needs the stored ids and not the text.
"""

from dataclasses import replace

import numpy as np

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.examples import Examples, Field
from polyhead.data_pipeline.loader import Loader
from polyhead.data_pipeline.order import mix
from polyhead.data_pipeline.sentence_pieces import SentencePieces
from polyhead.data_pipeline.vocab import PAD, Vocabulary

_NONE = -1


def halves(vocabulary: Vocabulary) -> np.ndarray:
    """[pieces, 2]: two ids that spell each piece, or `_NONE`. Of several pairs, the one that was there first."""
    if not isinstance(vocabulary.tokenizer, SentencePieces):
        raise InputError("train.subword_dropout needs a SentencePiece vocabulary, and this one is not. Set it to 0.")
    ids = {piece: number for number, piece in enumerate(vocabulary.pieces()) if number > PAD}
    table = np.full((len(vocabulary), 2), _NONE, np.int32)
    for piece, number in ids.items():
        cuts = ((piece[:at], piece[at:]) for at in range(1, len(piece)))
        if pairs := [pair for pair in cuts if pair[0] in ids and pair[1] in ids]:
            # Ids are in the order of the merges, but for single characters, which come last.
            first = min(pairs, key=lambda pair: max(ids[half] * (len(half) > 1) for half in pair))
            table[number] = [ids[half] for half in first]
    return table


def split(field: Field, table: np.ndarray, rate: float, random: np.random.Generator) -> Field:
    places = np.flatnonzero(random.random(len(field.tokens)) < rate)
    places = places[table[field.tokens[places], 0] != _NONE]
    tokens, pairs = field.tokens.astype(np.int32), table[field.tokens[places]]
    tokens[places] = pairs[:, 1]
    return Field(np.insert(tokens, places, pairs[:, 0]), field.lengths + np.diff(places.searchsorted(field.offsets)))


def with_subword_dropout(loader: Loader, table: np.ndarray, rate: float, seed: int) -> Loader:
    """What is drawn depends on the seed and the pack's position alone, so it is the same on any ranks."""

    def draw(pack: Examples, position: int) -> Examples:
        random = np.random.default_rng(mix(seed, position, 1))  # apart from what the task draws
        fields = {name: split(field, table, rate, random) for name, field in pack.fields.items()}
        return loader.draw(Examples(fields), position)

    return replace(loader, draw=draw)
