"""BERT's inputs: passages, masks, pairs of sentences, and labelled rows."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polyhead.data_pipeline.batch import IGNORE
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.data_pipeline.prepare.preparation import Preparation
from polyhead.data_pipeline.readers.generated import generate
from polyhead.data_pipeline.transforms import masking
from polyhead.data_pipeline.transforms.segments import framed
from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.launch.config import load_config

SENTENCES = [english for english, _ in generate()["valid"]]


@pytest.fixture(scope="module")
def words():
    return Vocabulary.learn(SENTENCES, 400)


def prepared(folder, experiment, *overrides):
    config = load_config([f"experiment={experiment}", f"data.dir={folder}", "data.vocab_size=400", *overrides])
    Preparation(config.data).run()
    return Dataset(folder)


def test_fifteen_percent_are_chosen_and_split_80_10_10(words):
    rng = np.random.default_rng(0)
    inputs = framed(rng.integers(4, len(words), (3000, 2, 20)).tolist(), words.specials)["tokens"]
    corrupted, labels = (field.tokens.reshape(3000, 43) for field in masking.Masking(words, 0.15)(inputs, rng))
    tokens, chosen = inputs.tokens.reshape(3000, 43), labels != IGNORE
    assert (chosen.sum(1) == 6).all() and (labels == tokens)[chosen].all() and (corrupted == tokens)[~chosen].all()
    assert not chosen[:, [0, 21, 42]].any()
    assert np.delete(chosen.mean(0), [0, 21, 42]) == pytest.approx(0.15, abs=0.025)
    hidden, kept = corrupted[chosen] == words.specials.mask, (corrupted == tokens)[chosen]
    assert (hidden.mean(), kept.mean()) == pytest.approx((0.8, 0.1), abs=0.01)
    assert set(corrupted[chosen][~hidden & ~kept]).isdisjoint(words.specials.ids)


def test_the_shortest_text_has_a_token_to_restore(words):
    inputs = framed([[[7]], [[8], [9]]], words.specials)
    assert inputs["tokens"].tolist() == [[1, 7, 2], [1, 8, 2, 9, 2]]
    assert inputs["segments"].tolist() == [[0, 0, 0], [0, 0, 0, 1, 1]]
    _, labels = masking.Masking(words, 0.15)(inputs["tokens"], np.random.default_rng(0))
    assert [len(set(row) - {IGNORE}) for row in labels.tolist()] == [1, 1]


def numbered(lengths):
    """Passages with sentences of these lengths, whose tokens count up."""
    stops = np.cumsum([sum(passage) for passage in lengths])
    tokens = [range(stop - sum(passage), stop) for passage, stop in zip(lengths, stops, strict=True)]
    return Examples.of(tokens=tokens, sentences=lengths)


@given(st.lists(st.lists(st.integers(1, 6), min_size=1, max_size=5), min_size=1, max_size=5), st.integers(0, 99))
def test_a_pair_is_whole_sentences_that_follow_or_come_from_elsewhere(lengths, seed):
    passages, room = numbered(lengths), max(map(sum, lengths))
    borders, rows = {0, *np.cumsum(passages["sentences"].tokens)}, passages["tokens"].tolist()
    for own, (texts, label) in zip(rows, masking.pairs(passages, room, np.random.default_rng(seed)), strict=True):
        assert sum(map(len, texts)) <= room and texts[0] == own[: len(texts[0])]
        assert len(texts) == (1 if label == IGNORE else 2)
        for text in texts:
            assert text == list(range(text[0], text[-1] + 1)) and {text[0], text[-1] + 1} <= borders
        if label == masking.STRANGER:
            assert any(set(texts[1]) <= set(other) for other in rows if other != own)
        else:
            assert [token for text in texts for token in text] == own


def test_half_the_pairs_are_false_and_their_length_does_not_tell():
    rng = np.random.default_rng(0)
    drawn = [
        pair for _ in range(150) for pair in masking.pairs(numbered(rng.integers(5, 20, (8, 4)).tolist()), 80, rng)
    ]
    true, false = ([len(texts[1]) for texts, label in drawn if label == wanted] for wanted in (0, 1))
    assert len(true) + len(false) == 1200 and len(false) == pytest.approx(600, abs=60)
    assert np.mean(false) == pytest.approx(np.mean(true), abs=2)


@pytest.mark.parametrize("form", ["txt", "jsonl"])
def test_passages_hold_every_token_once_and_stay_within_a_document(tmp_path, form):
    documents = [SENTENCES[:2], SENTENCES[2:9], ["word " * 90 + "end."], SENTENCES[9:11]]
    texts = [" ".join(document[:3]) + "\n" + "\n".join(document[3:]) for document in documents]
    lines = [text + "\n" if form == "txt" else json.dumps({"text": text}) for text in texts]
    (path := tmp_path / f"in.{form}").write_text("\n".join(lines))
    data = prepared(tmp_path / "shards", "bert", f"data.train={path}", f"data.valid={path}", "data.max_length=50")
    found = Examples.join(list(data.splits["valid"]))
    expected = [data.vocabulary.tokenize(document) for document in documents]
    assert sorted(found["tokens"].tokens) == sorted(t for document in expected for ids in document for t in ids)
    assert found["tokens"].lengths.max() == 47
    for tokens, lengths in zip(found["tokens"].tolist(), found["sentences"].tolist(), strict=True):
        text = data.vocabulary.decode(tokens)
        assert sum(lengths) == len(tokens) and any(text in " ".join(document) for document in documents)
        assert "word" in text or "end" in text or len(lengths) == sum(sentence in text for sentence in SENTENCES[:11])


def test_a_table_gives_pairs_of_texts_and_their_classes(tmp_path):
    (path := tmp_path / "in.csv").write_text('id;b;a;Grade\n1;"cat; dog";the;10\n2;[SEP];a goat; 9 \n')
    overrides = f"data.train={path}", f"data.valid={path}", "data.columns=[a,b,grade]"
    data = prepared(tmp_path / "shards", "bert_classifier", *overrides)
    (pack,), (the, both) = data.splits["valid"], data.vocabulary.tokenize(["the", "cat; dog"])
    assert data.manifest.facts["classes"] == ["9", "10"] and pack["label"].tolist() == [[1], [0]]
    assert pack["tokens"].tolist()[0] == [1, *the, 2, *both, 2]
    assert pack["segments"].tolist()[0] == [0] * (len(the) + 2) + [1] * (len(both) + 1)


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ("text,stars\na,1\nb,2\n", "has no field label or class"),
        ("text,label\na,yes\nb,\n", "train.csv, record 2, has no label"),
        ("text,label\na,yes\nb,yes\n", "two classes or more, and has 'yes'"),
        ("text,label\na,yes\nb,no\n", "valid.csv, record 1, is of the class 'maybe'"),
    ],
)
def test_a_faulty_table_is_named(tmp_path, train, message):
    (tmp_path / "train.csv").write_text(train)
    (tmp_path / "valid.csv").write_text("text,label\nc,maybe\n")
    with pytest.raises(InputError, match=message):
        prepared(tmp_path / "shards", "bert_classifier", *(f"data.{s}={tmp_path}/{s}.csv" for s in ("train", "valid")))
