"""What a container mounts. `test_requests.py` runs a real one."""

import os
from pathlib import Path

import pytest
from support import write_pairs

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.multirun.sweep import single
from polyhead.launch.slurm.container import Mounts, srun_arguments


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A cluster's folders, with `scratch` a link to `lustre`. The working folder and the home are apart from both."""
    for name in ("lustre/raw", "lustre/text", "archive", "home/.aws", "work", "presets/slurm"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "scratch").symlink_to(tmp_path / "lustre")
    write_pairs(tmp_path / "lustre/text/train", [("a", "b")])
    (tmp_path / "home/.netrc").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("NETRC", "WANDB_CONFIG_DIR", "XDG_CACHE_HOME", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path


def mounts(*overrides):
    run = single(["experiment=plain", *overrides])
    return Mounts.of([run], run.config.run.path)


def inside(mounted, path):
    """Return the host's file that a container finds at `path`, or None. This looks it up as the kernel would."""
    binds = {Path(target): Path(source) for source, target in (bind.split(":") for bind in mounted.binds())}
    here, found, left = Path("/"), None, list((Path.cwd() / path).parts)
    while left:
        here = Path(os.path.normpath(here / left.pop(0)))
        mount = next((target for target in (here, *here.parents) if target in binds), None)
        found = mount and binds[mount] / here.relative_to(mount)
        if found and found.is_symlink():
            here, left = here.parent, [*found.readlink().parts, *left]
    return found


def test_a_linked_run_folder_is_the_real_one_as_typed_and_as_resolved(site):
    (site / "work/runs").symlink_to(site / "scratch/runs")
    for typed in (site / "scratch/runs/a", "runs/a"):
        mounted = mounts(f"run.dir={typed}", f"data.dir=file://{site}/scratch/shards")
        assert inside(mounted, typed) == inside(mounted, site / "lustre/runs/a") == site / "lustre/runs/a"
        assert inside(mounted, site / "scratch/shards") == site / "lustre/shards"
        assert mounted.to_create() == [f"{site}/lustre/runs/a", f"{site}/lustre/shards"]
        assert inside(mounted, site / "archive") is None


@pytest.mark.parametrize(
    "corpus",
    ["text", "text/train", "text/train.en", "te*/train.*", "text/train.{en,de}"],
)
def test_a_corpus_is_seen_with_both_sides_even_through_links(site, corpus):
    (site / "lustre/text/train.de").rename(site / "archive/de")
    (site / "lustre/raw/de").symlink_to(site / "archive/de")
    (site / "lustre/text/train.de").symlink_to("../raw/de")
    mounted = mounts(f"data.train={site}/scratch/{corpus}")
    assert inside(mounted, site / "scratch/text/train.en") == site / "lustre/text/train.en"
    assert inside(mounted, site / "scratch/text/train.de") == site / "archive/de"


def test_entries_a_vocabulary_and_presets_are_seen(site):
    files = [site / "archive/x.en", site / "lustre/raw/x.de", site / "home/model/sentencepiece.model"]
    (site / "home/model").mkdir()
    for file in files:
        file.touch()
    mounted = mounts(
        f"data.valid=[{{source:{files[0]},target:{files[1]}}}]",
        "data.vocabulary=~/model/sentencepiece.model",
        f"hydra.searchpath=[file://{site}/presets]",
    )
    for path in (*files, site / "presets"):
        assert inside(mounted, path) == path


def test_the_cache_and_logins_are_mounted_for_the_runs_that_use_them(site):
    paths = [site / "home" / name for name in (".cache/polyhead", ".netrc", ".aws")]
    remote, local = mounts("data.dir=s3://bucket/shards"), mounts("wandb.mode=offline")
    assert [inside(remote, path) for path in paths] == paths and str(paths[0]) in remote.to_create()
    assert [inside(local, path) for path in paths] == [None] * 3


def test_the_users_mount_replaces_ours_at_the_same_place(site):
    slurm = single(["slurm.container=x", f"slurm.mounts=['/other:{site}/work:ro']"]).config.slurm
    arguments = srun_arguments(slurm, mounts("wandb.mode=offline"))
    assert arguments[arguments.index("--bind") + 1] == f"/other:{site}/work:ro"


def test_what_no_runtime_can_mount_is_refused(site):
    with pytest.raises(InputError, match="a comma or a colon"):
        mounts(f"run.dir={site}/a:b").binds()
