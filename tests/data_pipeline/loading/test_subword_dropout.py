"""Subword dropout changes a sentence's pieces and never its text."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.loading.loader import Loader
from polyhead.data_pipeline.loading.order import Order
from polyhead.data_pipeline.loading.subword_dropout import merge_table, split, with_subword_dropout
from polyhead.data_pipeline.readers.generated import generate
from polyhead.data_pipeline.vocab import EOS, Vocabulary

TEXT = [f"<2de> {side}" for pair in generate()["train"][:500] for side in pair]


@cache
def learnt(kind="bpe"):
    vocabulary = Vocabulary.learn(TEXT, 500, kind, ["<2de>"])
    return vocabulary, merge_table(vocabulary)


def encoded(texts, kind="bpe"):
    return learnt(kind)[0].encode_field([text.encode() for text in texts])


@given(
    st.lists(st.sampled_from(TEXT) | st.text(), min_size=1, max_size=5),
    st.sampled_from(["bpe", "unigram"]),
    st.floats(0, 1),
)
def test_each_sentence_keeps_its_text_and_its_end(texts, kind, rate):
    (vocabulary, table), field = learnt(kind), encoded(texts, kind)
    rows = split(field, table, rate, np.random.default_rng(0)).tolist()
    assert [*map(vocabulary.decode, rows)] == [*map(vocabulary.decode, field.tolist())]
    assert [(row[-1], row.count(EOS)) for row in rows] == [(EOS, 1)] * len(texts)


def test_every_merged_piece_has_halves_that_came_before_it_and_no_other_has_any():
    vocabulary, table = learnt()
    pieces = vocabulary.pieces()
    for number, piece in enumerate(pieces):
        if len(piece) == 1 or piece.lstrip("▁").startswith("<") and piece.endswith(">"):
            assert table[number].tolist() == [-1, -1]
        else:
            assert "".join(pieces[half] for half in table[number]) == piece
            assert all(half < number or len(pieces[half]) == 1 for half in table[number])


def test_the_rate_is_the_share_of_merged_tokens_that_are_split():
    table, field = learnt()[1], encoded(TEXT)
    more = len(split(field, table, 0.3, np.random.default_rng(0)).tokens) - len(field.tokens)
    assert more / (table[field.tokens, 0] >= 0).sum() == pytest.approx(0.3, abs=0.02)


def test_the_draw_is_the_same_on_any_ranks_and_new_in_each_epoch():
    packs = [Examples({"source": encoded(TEXT[:30]), "target": encoded(TEXT[30:60])})]

    def step(position, ranks):
        loaders = (Loader(packs, Order(1, 0), 1, 10_000, None, rank, ranks) for rank in range(ranks))
        joined = Examples.join([with_subword_dropout(one, learnt()[1], 0.2, 7).share(position) for one in loaders])
        return [joined[side].tolist() for side in ("source", "target")]

    assert step(0, 1) == step(0, 3)
    assert all(first != second for first, second in zip(step(0, 1), step(1, 1), strict=True))


def test_another_kind_of_vocabulary_is_refused():
    with pytest.raises(InputError, match="needs a SentencePiece vocabulary"):
        merge_table(SimpleNamespace(tokenizer=object()))
