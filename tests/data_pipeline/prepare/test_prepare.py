"""From text to shards and back."""

import gzip
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import webdataset
from support import snapshot, write_pairs

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.data_pipeline.prepare import partitions
from polyhead.data_pipeline.prepare.pairs import PairBuilder
from polyhead.data_pipeline.prepare.preparation import Preparation
from polyhead.data_pipeline.readers.generated import generate
from polyhead.launch.config import load_config

PAIRS = generate()["train"][:1000]
LONG = ("Three small words", " ".join(["Hund"] * 300))


def settings(folder, pairs, *overrides):
    train = write_pairs(folder / "train", pairs)
    base = [f"data.train={train}", f"data.dir={folder / 'shards'}", "data.vocab_size=500", "data.pack_tokens=200"]
    return load_config(
        ["experiment=plain", *base, f"data.valid={write_pairs(folder / 'v', generate()['valid'][:3])}", *overrides]
    ).data


def prepared(folder, pairs, *overrides):
    Preparation(settings(folder, pairs, *overrides)).run()
    return Dataset(folder / "shards")


def test_stock_webdataset_reads_every_pair_from_full_packs_of_like_length(tmp_path, monkeypatch):
    monkeypatch.setattr(partitions, "PAIRS_IN_PARTITION", 400)
    data = prepared(tmp_path, sorted(PAIRS, key=lambda pair: len(pair[0])))
    shards = sorted(map(str, data.folder.glob("train-*.tar")))
    packs = [safetensors.numpy.load(s["safetensors"]) for s in webdataset.WebDataset(shards, shardshuffle=False)]

    def texts(pack, side):
        return [
            data.vocabulary.decode(ids.tolist()) for ids in np.split(pack[side], pack[f"{side}_lengths"].cumsum()[:-1])
        ]

    assert len(shards) == 3 and len(packs) == data.manifest.splits["train"].packs
    assert sorted(pair for p in packs for pair in zip(texts(p, "source"), texts(p, "target"), strict=True)) == sorted(
        PAIRS
    )
    sizes = [max(len(pack["source"]), len(pack["target"])) for pack in packs]
    assert max(sizes) <= 200 and np.mean(sizes) > 180
    assert np.median([np.ptp(np.maximum(pack["source_lengths"], pack["target_lengths"])) for pack in packs]) <= 1


def test_cleaning_drops_and_counts_and_the_rest_stays_aligned(tmp_path):
    data = prepared(
        tmp_path, [PAIRS[0], ("", "leer"), *PAIRS[1:50], PAIRS[7], LONG, ("empty", " ")], "data.max_ratio=null"
    )
    assert sorted(data.pairs("train")) == sorted(PAIRS[:50])
    assert data.manifest.dropped == {"empty": 2, "duplicate": 1, "too long": 1}


def test_without_cleaning_every_pair_with_two_sides_stays(tmp_path):
    kept = [*PAIRS[:20], PAIRS[7], LONG, ("a\rb\u2028c", "d\x85e\tf")]
    assert sorted(prepared(tmp_path, [*kept, ("", "leer")], "data.clean=false").pairs("train")) == sorted(kept)


def test_a_test_set_keeps_every_line_in_order(tmp_path):
    test = [PAIRS[3], ("", ""), LONG, PAIRS[3], ("你好", "😀")]
    assert list(prepared(tmp_path, PAIRS[:50], f"data.test={write_pairs(tmp_path / 't', test)}").pairs("test")) == test


def test_a_validation_set_is_held_out_by_source(tmp_path):
    repeated = [(source, f"{target} {n}") for source, target in PAIRS[:200] for n in range(3)]
    data = prepared(tmp_path, repeated, "data.valid=null")
    valid, train = ({source for source, _ in data.pairs(split)} for split in ("valid", "train"))
    assert len(valid) == 10 and len(train) == 190 and not valid & train


def test_corpora_may_be_listed_and_files_named_freely(tmp_path):
    other = write_pairs(tmp_path / "other", PAIRS[50:80], ("english.txt", "german.txt"))
    both = f"data.train=[{tmp_path}/train,{{source:{other}.english.txt,target:{other}.german.txt}}]"
    assert sorted(prepared(tmp_path, PAIRS[:50], both).pairs("train")) == sorted(PAIRS[:80])


def test_inputs_are_recognised_by_content(tmp_path):
    config = settings(tmp_path, PAIRS[:50])
    Preparation(config).run()
    before = snapshot(tmp_path / "shards")
    source = tmp_path / "train.en"
    source.with_suffix(".en.gz").write_bytes(gzip.compress(source.read_bytes()))
    source.unlink()
    Preparation(config).run()

    target, times = tmp_path / "train.de", (tmp_path / "train.de").stat()
    target.write_bytes(target.read_bytes().replace(b".", b"!", 1))
    os.utime(target, ns=(times.st_atime_ns, times.st_mtime_ns))
    with pytest.raises(InputError, match="data.train has other text"):
        Preparation(config).run()
    with pytest.raises(InputError, match="data.vocab_size was 500 and is now 400"):
        prepared(tmp_path, PAIRS[:50], "data.vocab_size=400")
    assert snapshot(tmp_path / "shards") == before


def test_jobs_that_share_a_folder_prepare_it_once(tmp_path, monkeypatch):
    builds, partition = [], PairBuilder.partition
    monkeypatch.setattr(PairBuilder, "partition", lambda builder: builds.append(1) or partition(builder))
    config = settings(tmp_path, PAIRS)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: Preparation(config).run(), range(3)))
    assert len(builds) == 1 and len(list(Dataset(tmp_path / "shards").pairs("train"))) == 1000


def test_an_interrupted_preparation_is_done_again_to_the_same_bytes(tmp_path):
    folder = prepared(tmp_path, PAIRS[:50]).folder
    first = {path: content for path, (content, _) in snapshot(folder).items()}
    (folder / ".partial").mkdir()
    (folder / "manifest.json").rename(folder / ".partial" / "manifest.json")
    prepared(tmp_path, PAIRS[:50])
    assert {path: content for path, (content, _) in snapshot(folder).items()} == first


def test_a_users_own_files_are_not_overwritten(tmp_path):
    (tmp_path / "shards").mkdir()
    (tmp_path / "shards/sentencepiece.model").write_text("mine")
    with pytest.raises(InputError, match="exists without a manifest"):
        prepared(tmp_path, PAIRS[:50])
    assert (tmp_path / "shards/sentencepiece.model").read_text() == "mine"


@pytest.mark.parametrize("override", ["data.vocab_size=10", "data.max_length=2"])
def test_a_failed_preparation_leaves_nothing(tmp_path, override):
    with pytest.raises(InputError, match=override):
        prepared(tmp_path, PAIRS[:50], override)
    assert not (tmp_path / "shards").exists()


def flip(path):
    data = bytearray(path.read_bytes())
    data[900] ^= 1
    path.write_bytes(data)


def cut(path):
    path.write_bytes(path.read_bytes()[:1024])


@pytest.mark.parametrize("name", ["train-00000.tar", "sentencepiece.model"])
@pytest.mark.parametrize("damage", [flip, cut, Path.unlink])
def test_a_damaged_file_is_named(toy, tmp_path, name, damage):
    folder = shutil.copytree(load_config(toy).data.dir, tmp_path / "shards")
    damage(folder / name)
    with pytest.raises(InputError, match=name):
        list(Dataset(folder).pairs("train"))


def test_shards_of_a_later_format_are_refused(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"format": "polyhead-shards", "version": 99}))
    with pytest.raises(InputError, match="version 99"):
        Dataset(tmp_path)


def test_a_given_vocabulary_is_used_and_recognised_by_content(tmp_path):
    first = prepared(tmp_path, PAIRS[:200])
    shutil.copy(first.folder / "sentencepiece.model", tmp_path / "mine.model")
    for given in (first.folder, tmp_path / "mine.model"):
        config = settings(tmp_path, PAIRS[300:320], f"data.vocabulary={given}", f"data.dir={tmp_path / 'other'}")
        Preparation(config).run()
        assert Dataset.open(config).vocabulary.pieces() == first.vocabulary.pieces()
    assert Preparation(settings(tmp_path, PAIRS[:200], f"data.vocabulary={given}")).is_done()
