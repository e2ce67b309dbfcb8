"""Shards and runs keep clear of the user's files, and are never read back as a corpus."""

import shutil
from pathlib import Path

import pytest
from support import snapshot, write_pairs

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.data_pipeline.prepare.preparation import Preparation
from polyhead.data_pipeline.readers.generated import generate
from polyhead.launch.config import load_config
from polyhead.launch.multirun.pruning import PruningRuns, check_work_folder
from polyhead.train.storage.run_folder import RunFolder


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("corpus/part").mkdir(parents=True)
    Path("link").symlink_to("corpus")
    for number, prefix in enumerate(["corpus/a", "corpus/part/b", "text"]):
        write_pairs(prefix, generate()["train"][40 * number :][:40])


def begin(*overrides):
    config = load_config(["experiment=plain", "data.vocab_size=400", "run.dir=run", "data.dir=shards", *overrides])
    preparation, run = Preparation(config.data), RunFolder(config.run.path)
    run.check(config, preparation.origin)
    preparation.run()
    run.path.mkdir(exist_ok=True)
    run.begin(config, preparation.origin, {})
    return preparation.origin


@pytest.mark.parametrize(
    "settings",
    [
        "data.train=corpus data.dir=corpus",
        "data.train=link/ data.dir=./corpus",
        "data.train=corpus data.dir=corpus/part",
        "data.train=text data.valid=corpus data.dir=corpus",
        "data.train=corpus/* data.dir=corpus/shards",
        "data.train=corpus run.dir=corpus",
        "data.train=corpus/**/* run.dir=corpus/run",
    ],
)
def test_a_corpus_that_would_take_in_our_files_is_refused_the_first_time(tmp_path, settings):
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match="could not be told from the files that are written to"):
        begin(*settings.split())
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    "settings",
    [
        "data.train=corpus data.dir=corpus/shards run.dir=corpus/run",
        "data.train=corpus/a data.dir=corpus run.dir=corpus",
        "data.train=corpus/*.en data.dir=corpus",
        "data.train=text run.dir=text data.dir=text/data",
    ],
)
def test_these_work_at_every_start(settings):
    assert begin(*settings.split()) == begin(*settings.split())


@pytest.mark.parametrize("name", [".partial/notes", "train-7.tar"])
def test_the_users_files_in_the_data_folder_stay(name):
    Path("shards/.partial").mkdir(parents=True)
    Path("shards", name).write_text("mine")
    if name.endswith(".tar"):
        Path("shards/.prepare.lock").touch()  # An earlier attempt was interrupted.
    for _ in range(2):
        with pytest.raises(InputError, match="Choose another data.dir"):
            begin("data.train=text")
    assert Path("shards", name).read_text() == "mine"


@pytest.mark.parametrize("name", ["train.index.npy", "manifest.json"])
def test_damage_that_leaves_an_index_or_a_manifest_readable_is_named(name):
    begin("data.train=text")
    content = Path("shards", name).read_bytes()
    changed = content[:-20] + bytes(20) if "index" in name else content.replace(b'"longest": ', b'"longest": 1')
    Path("shards", name).write_bytes(changed)
    with pytest.raises(InputError, match=f"{name} is .*damaged"):
        Dataset(Path("shards"))


def test_pruning_takes_and_deletes_only_a_folder_of_its_own():
    work = Path("pr.pruning")
    for name in ("data", "cut", ".git"):
        (work / name).mkdir(parents=True)
        with pytest.raises(InputError, match="holds other files"):
            check_work_folder(work, temporary=True)
        shutil.rmtree(work)
    runs = PruningRuns(work, [], None)
    runs.claim_folder()
    begin("data.train=text", f"run.dir={work}/gates", f"data.dir={work}/data")
    check_work_folder(work, temporary=True)
    (work / "gates/notes").write_text("mine")
    runs.delete()
    assert sorted(map(str, work.rglob("*"))) == [f"{work}/gates", f"{work}/gates/notes"]
