"""Preparing in pieces: killed and continued, or shared among jobs, to the same bytes."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy
import webdataset
from corpora import aligned, data_config, put

from polyhead.data_pipeline import progress
from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.prepare import pairs, partitions, preparation, scatter
from polyhead.data_pipeline.prepare.preparation import Preparation
from polyhead.data_pipeline.readers import corpus
from polyhead.data_pipeline.readers.generated import generate
from polyhead.data_pipeline.shards import writer
from polyhead.launch.cli import main

PAIRS = generate()["train"][:700] + generate()["train"][:50]


@pytest.fixture
def config(tmp_path, monkeypatch):
    """Eight partitions, filled by many flushes."""
    monkeypatch.setattr(partitions, "PAIRS_IN_PARTITION", 100)
    monkeypatch.setattr(corpus, "BLOCK_PAIRS", 50)
    monkeypatch.setattr(scatter, "BUFFER", 15_000)
    put(tmp_path, aligned(PAIRS))
    return data_config(train=tmp_path / "a", dir=tmp_path / "shards")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".prepare.lock"}


@pytest.fixture
def whole(config, tmp_path):
    Preparation(config.model_copy(update={"dir": str(tmp_path / "whole")})).run()
    return contents(tmp_path / "whole")


def count_calls(monkeypatch, module, name, fatal=None):
    """After the call numbered `fatal`, the process kills itself."""
    calls, real = [], getattr(module, name)

    def counted(*arguments):
        result = real(*arguments)
        calls.append(arguments)
        if len(calls) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    monkeypatch.setattr(module, name, counted)
    return calls


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize(
    ("module", "name", "call", "most_flushes", "most_shards"),
    [
        (partitions, "append", 4, 5, 9),
        (pairs, "learn", 1, 0, 9),
        (writer, "write_shard", 6, 0, 5),
        (preparation, "sync", 3, 0, 0),
    ],
)
def test_a_killed_preparation_continues_to_the_same_bytes(
    config, whole, tmp_path, monkeypatch, module, name, call, most_flushes, most_shards
):
    if not (child := os.fork()):
        try:
            count_calls(monkeypatch, module, name, call)
            Preparation(config).run()
        finally:
            os._exit(0)
    assert os.WTERMSIG(os.waitpid(child, 0)[1]) == signal.SIGKILL
    assert not (tmp_path / "shards/manifest.json").exists()

    flushes, shards = count_calls(monkeypatch, partitions, "append"), count_calls(monkeypatch, writer, "write_shard")
    Preparation(config).run()
    assert contents(tmp_path / "shards") == whole
    assert len(flushes) <= most_flushes and len(shards) <= most_shards


def test_the_jobs_of_an_array_share_the_shards_and_the_last_command_adds_what_they_left(
    config, whole, tmp_path, monkeypatch
):
    shards, learnt = count_calls(monkeypatch, writer, "write_shard"), count_calls(monkeypatch, pairs, "learn")
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda part: Preparation(config).run_part(part, 3), [2, 0]))
    assert sorted(number for _, _, number, *_ in shards) == [0, 2, 3, 5, 6]
    Preparation(config).run()
    Preparation(config).run_part(1, 3)
    assert contents(tmp_path / "shards") == whole and len(shards) == 9 and len(learnt) == 1


def test_the_remains_of_other_settings_are_not_used(config, whole, tmp_path):
    Preparation(config.model_copy(update={"vocab_joint": False})).run_part(0, 2)
    Preparation(config).run()
    assert contents(tmp_path / "shards") == whole


def test_unchanged_files_are_not_parsed_again(config, monkeypatch):
    Preparation(config).run()
    surveys = count_calls(monkeypatch, pairs, "Survey")
    assert Preparation(config).is_done() and not surveys


def test_progress_reaches_a_log(config, monkeypatch, capsys):
    monkeypatch.setattr(progress, "LINE_EVERY", 0)
    arguments = ["prepare", f"data.train={config.train}", f"data.dir={config.dir}"]
    assert main([*arguments, "--part", "3/3"]) == 2 and main([*arguments, "--part", "0/3"]) == 0
    assert "cleaning and shuffling: 100 of 750 pairs" in capsys.readouterr().err


@pytest.mark.parametrize(("largest", "dtype"), [(65535, np.uint16), (65536, np.int32)])
def test_a_shard_has_the_bytes_that_webdataset_and_safetensors_write(tmp_path, largest, dtype):
    rng = np.random.default_rng(0)
    sides = {
        side: [[largest, *rng.integers(largest, size=rng.integers(90))] for _ in range(300)]
        for side in ("source", "target")
    }
    examples = Examples.of(**sides)
    writer.write_shard(tmp_path, "train", 7, examples, 400)
    with (tmp_path / "stock").open("wb") as file, webdataset.TarWriter(file, user="", group="", mtime=0) as tar:
        for number, pack in enumerate(examples.cut(400)):
            arrays = {side: pack[side].tokens for side in sides} | {
                f"{side}_lengths": pack[side].lengths for side in sides
            }
            data = safetensors.numpy.save({key: values.astype(dtype) for key, values in arrays.items()})
            tar.write({"__key__": f"000007{number:08d}", "safetensors": data})
    assert (tmp_path / "train-00007.tar").read_bytes() == (tmp_path / "stock").read_bytes()
