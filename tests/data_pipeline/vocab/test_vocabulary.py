"""Vocabularies of one or two models, ours or a user's."""

import io

import pytest
import sentencepiece
from hypothesis import example, given
from hypothesis import strategies as st

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.imports import require
from polyhead.data_pipeline.readers.generated import generate
from polyhead.data_pipeline.vocab import EOS, UNK, Vocabulary
from polyhead.data_pipeline.vocab.sentence_pieces import learn

ENGLISH, GERMAN = map(list, zip(*generate()["valid"], strict=True))


def stock_model(sentences):
    """With SentencePiece's defaults: unigram, normalising, and without padding or bytes."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences), model_writer=model, vocab_size=80, minloglevel=2
    )
    return model.getvalue()


@pytest.fixture(scope="module")
def separate():
    return Vocabulary.of_models(
        learn([*map(str.encode, ENGLISH)], 400), learn([*map(str.encode, GERMAN)], 400, "unigram")
    )


@given(text=st.text(st.characters(codec="utf-8", exclude_characters="\0")), side=st.sampled_from(["source", "target"]))
@example(text="你好，世界？ ½ 😀 ▁ <0x41> <s>", side="target")
def test_two_models_lose_no_character(separate, text, side):
    (ids,) = separate.encode([text], side)
    assert separate.decode(ids) == text and ids.index(EOS) == len(ids) - 1


def test_each_side_is_cut_by_its_own_model_and_survives_saving(separate, tmp_path):
    separate.save(tmp_path)
    loaded = Vocabulary.load(tmp_path)
    assert loaded.digest == separate.digest and len(set(loaded.pieces())) == len(loaded)
    for side, model, texts in zip(("source", "target"), loaded.models, (ENGLISH, GERMAN), strict=True):
        expected = sentencepiece.SentencePieceProcessor(model_proto=model).encode(texts, return_type=str)
        assert [[loaded.pieces()[i] for i in ids[:-1]] for ids in loaded.encode(texts, side)] == expected


def test_a_stock_model_is_renumbered_around_our_special_symbols(tmp_path):
    (tmp_path / "mine.model").write_bytes(stock_model(ENGLISH))
    vocabulary = Vocabulary.find(tmp_path / "mine.model")
    assert len(vocabulary) == 81 and vocabulary.pieces()[:4] == ["<unk>", "<s>", "</s>", "<pad>"]
    assert [vocabulary.decode(ids) for ids in vocabulary.encode(ENGLISH)] == ENGLISH
    assert UNK in vocabulary.encode(["你"])[0]


def test_an_explicit_table_gives_the_ids_also_of_tags_and_of_the_other_sides_letters():
    source, target = stock_model(ENGLISH), stock_model(GERMAN)
    joined = Vocabulary.of_models(source, target).pieces()
    table = [*joined[:4], ">>deu<<", *reversed(joined[4:])]
    pieces = sentencepiece.SentencePieceProcessor(model_proto=source).encode("The ü dog.", return_type=str)
    expected = [*map(table.index, pieces), EOS]
    assert Vocabulary.of_models(source, target, table).encode(["The ü dog.", ">>deu<< The ü dog."]) == [
        expected,
        [4, *expected],
    ]


def test_an_alphabet_larger_than_the_vocabulary_leaves_room_for_words():
    chinese = ["".join(chr(0x4E00 + (7 * i + j * j) % 900) for j in range(9)) for i in range(200)]
    vocabulary = Vocabulary.learn(ENGLISH + chinese, 500)
    assert len(vocabulary) == 500 and "▁the" in vocabulary.pieces()
    assert [vocabulary.decode(ids) for ids in vocabulary.encode(chinese)] == chinese


def test_a_file_that_is_no_model_is_refused(tmp_path):
    (tmp_path / "mine.vocab").write_text("<unk>\t0\n")
    with pytest.raises(InputError, match="mine.vocab is no SentencePiece model"):
        Vocabulary.find(tmp_path / "mine.vocab")


def test_a_missing_extra_is_named_with_its_install_command():
    assert require("json", "x").loads("1") == 1
    with pytest.raises(InputError, match=r"no_such_library.*pip install '\.\[x\]'"):
        require("no_such_library.part", "x")
