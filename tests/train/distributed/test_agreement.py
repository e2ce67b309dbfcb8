"""Ranks that are no parts of one run are refused at the start."""

import socket

import pytest
from jobs import elsewhere, started
from support import toy_overrides

from polyhead.launch.cli import main
from polyhead.train.distributed.launchers import first_node

pytestmark = pytest.mark.slow

SECOND = f"error: rank 1 on {socket.gethostname()}: "


def refusal(*settings):
    with started(settings, work=elsewhere) as job:
        done = job.finish()
    assert done.statuses == [2, 2] and done.stderr.count("error: ") == 1
    return done.stderr


def test_another_config_or_code(toy, tmp_path):
    same = (tmp_path, "a", [*toy, "run.dir=run"])
    assert f"{SECOND}optim.lr is 0.5, but rank 0 has 0.003" in refusal(same, (*same[:2], [*same[2], "optim.lr=0.5"]))
    assert f"{SECOND}the digest of Polyhead's code is b" in refusal(same, (tmp_path, "b", same[2]))
    assert not list(tmp_path.iterdir())


def test_a_folder_that_one_rank_cannot_see(toy, tmp_path):
    (other := tmp_path / "other").mkdir()
    arguments = [*toy, "run.dir=run"]
    assert f"{SECOND}{other}/run is not the folder" in refusal((tmp_path, "", arguments), (other, "", arguments))


def test_other_shards_under_the_same_name(tmp_path):
    (other := tmp_path / "other").mkdir()
    arguments = [*toy_overrides(tmp_path), f"run.dir={tmp_path / 'run'}", "data.dir=shards"]
    assert main(["prepare", *arguments, f"data.dir={other / 'shards'}", "data.pack_tokens=100"]) == 0
    assert f"{SECOND}the digest of the shards" in refusal((tmp_path, "", arguments), (other, "", arguments))


@pytest.mark.parametrize(
    ("nodes", "first"), [("a", "a"), ("a,b", "a"), ("gpu[07-09,12],fat1", "gpu07"), ("r[1,3]n[2-4]-ib", "r1n2-ib")]
)
def test_the_first_of_slurms_nodes(nodes, first):
    assert first_node(nodes) == first
