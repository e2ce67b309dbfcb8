"""Data that is not pairs: packed documents, and the way of any stream of examples to shards."""

import gzip
import json
from functools import cache
from unittest.mock import patch

import numpy as np
import pytest
import safetensors.numpy
import webdataset
from hypothesis import given
from hypothesis import strategies as st
from support import snapshot

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.examples import Examples, Field
from polyhead.data_pipeline.kinds import documents
from polyhead.data_pipeline.kinds.base.streamed import Streamed
from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.data_pipeline.prepare import streams
from polyhead.data_pipeline.prepare.preparation import Preparation
from polyhead.data_pipeline.readers.generated import generate
from polyhead.data_pipeline.vocab import EOS, Vocabulary
from polyhead.launch.config import load_config

LINES = [english for english, _ in generate()["train"][:150]]
TEXT = "".join(f"{' ' * (number % 3)}{line}\n" + "\n" * (number % 5 == 0) for number, line in enumerate(LINES))


@cache
def vocabulary():
    return Vocabulary.learn(LINES, 330)


def settings(folder, train, *more):
    common = ["experiment=gpt", "data.vocab_size=330", "data.context=10", f"data.dir={folder / 'shards'}"]
    return load_config([*common, f"data.train={folder / train}", *more]).data


def prepared(config):
    Preparation(config).run()
    return Dataset.open(config)


def texts(data, *splits):
    tokens = np.concatenate([pack["tokens"].tokens for split in splits for pack in data.splits[split]])
    return [data.vocabulary.decode(ids.tolist()) for ids in np.split(tokens, np.flatnonzero(tokens == EOS) + 1)[:-1]]


words = st.lists(st.sampled_from(["the ", "cat ", "sees\n", " a ", "é世 ", "dog. "]), min_size=1, max_size=60)


@given(st.lists(words, max_size=5), st.integers(2, 20), st.integers(1, 100))
def test_windows_hold_every_token_once_however_the_text_is_cut(parts, context, batch):
    with patch.multiple(documents, CHUNK=8, BATCH=batch):
        found = list(documents.windows(parts, vocabulary(), context))
    expected = [token for ids in vocabulary().encode(["".join(text) for text in parts]) for token in ids]
    starts = range(0, len(expected), context)
    assert [ids for some in found for ids in some["tokens"].tolist()] == [expected[at : at + context] for at in starts]
    assert [token for some in found for token in some["before"].tokens] == [[EOS, *expected][at] for at in starts]
    assert documents.text_bytes(np.array(expected), vocabulary()) == len("".join(sum(parts, [])).encode())


def test_a_plain_file_is_one_document_whose_end_is_held_out(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 4000)
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(TEXT.encode()))
    data = prepared(settings(tmp_path, "a.txt.gz"))
    train, valid = data.manifest.splits["train"], data.manifest.splits["valid"]
    assert texts(data, "train", "valid") == [TEXT] and len(train.shards) > 2
    assert valid.pairs == (train.pairs + valid.pairs) // 20


def test_records_and_lines_are_documents_and_a_missing_field_is_named(tmp_path):
    stories = [f"{line}\n\n{line}" for line in LINES[:40]]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"id": 1, "story": text}) + "\n" for text in stories))
    with pytest.raises(InputError, match="has no field text or content.*story.*data.field"):
        prepared(settings(tmp_path, "a.jsonl"))
    assert not (tmp_path / "shards").exists()
    assert texts(prepared(settings(tmp_path, "a.jsonl", "data.field=story")), "train", "valid") == stories
    (tmp_path / "a.txt").write_text("\n\n".join(LINES))
    config = settings(tmp_path, "a.txt", "data.document=line", f"data.dir={tmp_path / 'lines'}")
    assert texts(prepared(config), "train", "valid") == LINES


def test_a_blank_file_is_no_document(tmp_path):
    (tmp_path / "a.txt").write_text("\n" + TEXT)
    (tmp_path / "b.txt").write_text("")
    with pytest.raises(InputError, match="data.valid holds no windows"):
        prepared(settings(tmp_path, "a.txt", f"data.valid={tmp_path / 'b.txt'}"))
    assert texts(prepared(settings(tmp_path, "*.txt")), "train", "valid") == ["\n" + TEXT]


def test_shards_are_reused_by_content_and_other_data_is_refused(tmp_path):
    for name, text in (("a.txt", TEXT), ("copy.txt", TEXT), ("b.txt", TEXT + "More.")):
        (tmp_path / name).write_text(text)
    before = snapshot(prepared(settings(tmp_path, "a.txt")).folder)
    prepared(settings(tmp_path, "copy.txt"))
    for config, message in (
        (settings(tmp_path, "b.txt"), "data.train has other text"),
        (settings(tmp_path, "a.txt", "data.context=12"), "data.context was 10 and is now 12"),
        (load_config(["experiment=plain", f"data.dir={tmp_path / 'shards'}"]).data, "data.kind was documents"),
    ):
        with pytest.raises(InputError, match=message):
            prepared(config)
    assert snapshot(tmp_path / "shards") == before


class Numbered(Streamed):
    """In order, as images are by class. Each has its number as a label, and as many bytes as that leaves from 7."""

    counted = "label"

    def examples(self, split, vocabulary, facts):
        for numbers in np.array_split(np.arange(1000, dtype=np.int32), 9):
            content = Field(np.repeat(numbers, numbers % 7).astype(np.uint8), numbers % 7)
            yield Examples({"label": Field(numbers, np.ones_like(numbers)), "content": content})


def test_a_stream_is_shuffled_across_shards_in_parts_or_whole_and_keeps_its_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 2000)
    keys = {"kind": "numbered", "train": "generated", "valid": None, "test": None, "cache_dir": None, "cache_gb": 0}
    whole, parts = (Numbered(**keys, pack_tokens=8, dir=str(tmp_path / name)) for name in ("whole", "parts"))
    Preparation(parts).run_part(1, 3)
    data = prepared(whole)
    assert data.manifest == prepared(parts).manifest and data.manifest.splits["valid"].pairs == 50
    found = Examples.join([*data.splits["train"], *data.splits["valid"]])
    labels = found["label"].tokens
    assert sorted(labels) == list(range(1000)) and abs(np.corrcoef(labels, np.arange(1000))[0, 1]) < 0.1
    assert found["content"].is_bytes and found["content"].tolist() == [[n % 256] * (n % 7) for n in labels]
    shards = sorted(map(str, data.folder.glob("train-*.tar")))
    first = next(iter(webdataset.WebDataset(shards, shardshuffle=False)))["safetensors"]
    assert len(shards) > 3 and safetensors.numpy.save(safetensors.numpy.load(first)) == first
    assert safetensors.numpy.load(first)["label"].tolist() == labels[:8].tolist()
