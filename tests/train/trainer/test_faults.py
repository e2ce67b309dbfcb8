"""Whatever stops a run, it ends with a message, and the same command continues it."""

import random
import shutil
import socket

import pytest
from jobs import started, train
from support import metrics, same_weights, snapshot, wait_for_step

pytestmark = pytest.mark.slow

HOST = socket.gethostname()


@pytest.fixture(scope="module")
def settings(toy):
    often = ["checkpoint.every_steps=2", "checkpoint.keep_last=2", "checkpoint.final=average"]
    return [*toy, *often, "train.max_steps=12", "decode.beam=1", "run.hang_seconds=15"]


@pytest.fixture(scope="module")
def whole(settings, tmp_path_factory):
    run = tmp_path_factory.mktemp("whole")
    assert train(2, *settings, f"run.dir={run}").statuses == [0, 0]
    return run


def ends_as(whole, settings, run):
    done = train(2, *settings, f"run.dir={run}")
    assert done.statuses == [0, 0], done.stderr
    assert same_weights(run / "model", whole / "model")
    for key in ("step", "train/loss"):
        assert metrics(run, key) == metrics(whole, key)
    assert not list(run.glob("checkpoints/.*"))


def test_kills_at_random_moments_and_in_a_save_change_nothing(whole, settings, tmp_path):
    command = ["train", *settings, f"run.dir={tmp_path}"]
    with started([[*command, "@die_saving=4"]] * 2) as job:
        job.finish([0])
    assert sorted(path.name[:7] for path in tmp_path.glob("checkpoints/*")) == [".step-4", "step-2"]
    for step in sorted(random.Random(0).sample(range(6, 12), 2)):
        with started([command] * 2):
            wait_for_step(tmp_path, step)
    ends_as(whole, settings, tmp_path)


def test_a_signal_to_one_rank_stops_all_and_its_checkpoint_is_not_averaged(whole, settings, tmp_path):
    done = train(2, *settings, f"run.dir={tmp_path}", "@signal=11")
    assert done.statuses == [75, 75] and done.stderr.count("stopped and saved at step 11") == 1
    assert not (tmp_path / "STOPPED").exists()
    ends_as(whole, settings, tmp_path)


@pytest.mark.parametrize(
    ("fault", "survivors", "message"),
    [
        ("die", [0, 1], f"rank 2 on {HOST} sent no heartbeat"),
        ("die_first", [1, 2], f"rank 0 on {HOST} sent no heartbeat"),
        ("freeze", [0, 1], f"rank 2 on {HOST} sent no heartbeat"),
        ("hang", [0, 1, 2], f"rank 2 on {HOST} hung for"),
        ("crash", [0, 1, 2], f"rank 2 on {HOST}: ZeroDivisionError: a bug"),
    ],
)
def test_a_lost_rank_ends_the_job_and_is_named_once(settings, tmp_path, fault, survivors, message):
    with started([["train", *settings, f"run.dir={tmp_path}", "run.hang_seconds=6", f"@{fault}=3"]] * 3) as job:
        done = job.finish(survivors, 120)
    assert [done.statuses[rank] for rank in survivors] == [1] * len(survivors)
    (error,) = [line for line in done.stderr.splitlines() if line.startswith("error: ")]
    assert error.startswith(f"error: {message}") and ("faults.py" in error) == (fault == "hang")
    assert done.stderr.count("Traceback") == (fault == "crash")


def test_a_full_disk_keeps_every_earlier_checkpoint(whole, settings, tmp_path):
    train(2, *settings, f"run.dir={tmp_path}", "@stop=4")
    before = snapshot(tmp_path / "checkpoints")
    done = train(2, *settings, f"run.dir={tmp_path}", "@full=1")
    assert done.statuses == [1, 1] and "Traceback" not in done.stderr
    assert done.stderr.count(f"error: cannot write {tmp_path}/checkpoints/step-6") == 1
    assert snapshot(tmp_path / "checkpoints") == before
    ends_as(whole, settings, tmp_path)


def test_training_goes_on_while_a_checkpoint_is_written(whole, settings, tmp_path):
    done = train(2, *settings, f"run.dir={tmp_path}", "@slow_disk=4", "checkpoint.keep_last=9", "@stop=4")
    assert done.statuses == [75, 75], done.stderr
    # The delayed checkpoint holds the state of its own step, not that of the moment when it was written.
    shutil.rmtree(tmp_path / "checkpoints/step-4")
    ends_as(whole, settings, tmp_path)


@pytest.mark.parametrize("damage", ["cut", "missing", "flipped"])
def test_a_damaged_shard_is_named(settings, whole, tmp_path, damage):
    (data,) = [entry.partition("=")[2] for entry in settings if entry.startswith("data.dir=")]
    shard = next(shutil.copytree(data, tmp_path / "data").glob("train-*.tar"))
    content = bytearray(shard.read_bytes())
    content[len(content) // 2] ^= 1
    shard.unlink()
    if damage != "missing":
        shard.write_bytes(content[: 512 * 20] if damage == "cut" else content)
    done = train(2, *settings, f"run.dir={tmp_path / 'run'}", f"data.dir={shard.parent}", "train.max_steps=40")
    assert done.statuses == [2, 2] and done.stderr.count("error: ") == done.stderr.count(str(shard)) == 1


def test_a_live_run_refuses_a_second_job_and_a_dead_one_does_not(settings, tmp_path):
    with started([["train", *settings, f"run.dir={tmp_path}", "@freeze=4"]]):
        wait_for_step(tmp_path, 3)
        done = train(1, *settings, f"run.dir={tmp_path}")
        assert done.statuses == [2] and "another job is running" in done.stderr
    assert train(1, *settings, f"run.dir={tmp_path}").statuses == [0]
