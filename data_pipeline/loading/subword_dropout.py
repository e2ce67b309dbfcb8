"""Subword dropout replaces a token, at random, with the two subwords that it was merged from.

This is BPE-dropout (Provilkov et al., 2020) cut down to the last merge, which needs the stored ids and not the text.
"""

from dataclasses import replace

import numpy as np

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.examples import Examples, Field
from polyhead.data_pipeline.loading.loader import Loader
from polyhead.data_pipeline.loading.order import mix
from polyhead.data_pipeline.vocab import PAD, Vocabulary
from polyhead.data_pipeline.vocab.sentence_pieces import SentencePieces

_NONE = -1


def merge_table(vocabulary: Vocabulary) -> np.ndarray:
    """Return a [vocabulary, 2] table of the two ids that spell each subword, or `_NONE` where there are none.

    If several pairs spell a subword, the table has the pair that BPE could have merged first.
    """
    if not isinstance(vocabulary.tokenizer, SentencePieces):
        raise InputError("train.subword_dropout needs a SentencePiece vocabulary, and this one is not. Set it to 0.")
    ids = {piece: number for number, piece in enumerate(vocabulary.pieces()) if number > PAD}
    table = np.full((len(vocabulary), 2), _NONE, np.int32)
    for piece, number in ids.items():
        cuts = ((piece[:at], piece[at:]) for at in range(1, len(piece)))
        if pairs := [pair for pair in cuts if pair[0] in ids and pair[1] in ids]:
            # Ids are in the order of the merges, except for single characters, which come last.
            first = min(pairs, key=lambda pair: max(ids[half] * (len(half) > 1) for half in pair))
            table[number] = [ids[half] for half in first]
    return table


def split(field: Field, table: np.ndarray, rate: float, random: np.random.Generator) -> Field:
    """Replace each token that has a pair in `table` with that pair, with probability `rate`."""
    places = np.flatnonzero(random.random(len(field.tokens)) < rate)
    places = places[table[field.tokens[places], 0] != _NONE]
    tokens, pairs = field.tokens.astype(np.int32), table[field.tokens[places]]
    tokens[places] = pairs[:, 1]
    return Field(np.insert(tokens, places, pairs[:, 0]), field.lengths + np.diff(places.searchsorted(field.offsets)))


def with_subword_dropout(loader: Loader, table: np.ndarray, rate: float, seed: int) -> Loader:
    """Return a loader that applies subword dropout to every pack.

    The random draws depend only on the seed and the pack's position, so they are the same for any number of ranks.
    """

    def draw(pack: Examples, position: int) -> Examples:
        random = np.random.default_rng(mix(seed, position, 1))  # The 1 keeps these draws independent of the task's.
        fields = {name: split(field, table, rate, random) for name, field in pack.fields.items()}
        return loader.draw(Examples(fields), position)

    return replace(loader, draw=draw)
