"""`polyhead doctor` on real ranks, healthy and with planted faults."""

import json

import pytest
from ailments import doctor
from jobs import started
from support import deepspeed, snapshot

pytestmark = pytest.mark.slow

SMALL = ["model.width=32", "model.ffn_width=48", "model.heads=2", "data.vocab_size=300"]
CHECKS = ["devices", "agreement", "folder", "wandb", "speed", "all-reduce", "kernels", "steps"]


def examine(arguments, *ranks, impatient=()):
    """Each rank is a dict that may hold its `ailments`, more `arguments` and its `env`."""
    settings = [
        ([*SMALL, *arguments, *rank.get("arguments", [])], rank.get("env", {}), rank.get("ailments", []), impatient)
        for rank in ranks
    ]
    with started(settings, work=doctor) as job:
        done = job.finish()
    if "--json" in arguments:
        assert done.stdout, done.stderr
        done.report = json.loads(done.stdout)
        done.checks = {check["name"]: check for check in done.report["checks"]}
        done.statuses_of_checks = {name: check["status"] for name, check in done.checks.items()}
        assert all(finding["advice"] for name in done.checks for finding in failures(done, name))
    return done


def failures(done, check):
    return [finding for finding in done.checks[check]["findings"] if finding["status"] == "failed"]


def test_deepspeed_starts_it_and_a_healthy_job_is_fit_and_leaves_nothing(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "run.json").write_text("someone's run")
    before = snapshot(tmp_path)
    overrides = ["experiment=auto", "data.train=absent", f"run.dir={tmp_path / 'run'}", *SMALL]
    done = deepspeed(2, "--module", "polyhead.launch", "doctor", "--timeout=300", *overrides, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    lines = [line.split()[:2] for line in done.stdout.splitlines()]
    assert [words[1] for words in lines if words[:1] == ["ok"]] == [name for name in CHECKS if name != "wandb"]
    assert ["note", "wandb"] in lines and "Fit to train." in done.stdout
    assert "2 ranks (float32, ZeRO stage 1, muon" in done.stdout
    assert snapshot(tmp_path) == before and len([*tmp_path.rglob("*")]) == 2


@pytest.fixture(scope="module")
def ailing(tmp_path_factory):
    """Two nodes of two ranks, each rank with faults of its own."""
    shared, elsewhere = tmp_path_factory.mktemp("shared"), tmp_path_factory.mktemp("elsewhere")
    done = examine(
        ["--json", "run.dir=runs/new", "wandb.mode=offline"],
        {"env": {"PWD": str(shared), "CROSS_RANK": "0"}},
        {"env": {"PWD": str(shared), "CROSS_RANK": "0"}, "ailments": ["slow", "wrong kernel"]},
        {"env": {"PWD": str(shared), "CROSS_RANK": "1"}, "ailments": ["local locks", "lost gradient"]},
        {"env": {"PWD": str(elsewhere), "CROSS_RANK": "1"}, "ailments": ["wrong sum"]},
    )
    assert done.statuses == [1] * 4 and done.report["fit"] is False
    assert not [*shared.iterdir(), *elsewhere.iterdir()]
    return done


@pytest.mark.parametrize(
    ("check", "culprits"),
    [
        ("devices", {}),
        ("agreement", {}),
        ("wandb", {}),
        ("folder", {"did not see": [3], "did not notice the lock": [2]}),
        ("speed", {"slower than the rest": [1]}),
        ("all-reduce", {"within a node: wrong sums": [3], "all ranks: wrong sums": [3]}),
        ("kernels", {"feed_forward": [1]}),
        ("steps", {"differ from": [2]}),
    ],
)
def test_each_fault_is_laid_at_its_own_rank(ailing, check, culprits):
    found = failures(ailing, check)
    assert [finding["ranks"] for finding in found] == [*culprits.values()]
    assert all(words in finding["message"] for words, finding in zip(culprits, found, strict=True))


def test_the_all_reduce_is_measured_within_and_between_nodes(ailing):
    measured = ailing.checks["all-reduce"]["measured"]
    assert {rank: [(result["scope"], result["ranks"]) for result in measured[rank]] for rank in "23"} == {
        "2": [("within a node", [2, 3]), ("between nodes", [0, 2]), ("all ranks", [0, 1, 2, 3])],
        "3": [("within a node", [2, 3]), ("all ranks", [0, 1, 2, 3])],
    }


def test_hangs_errors_and_a_dead_rank_cost_no_other_check_its_result(tmp_path):
    (tmp_path / "file").touch()
    done = examine(
        ["--json", f"run.dir={tmp_path / 'file' / 'run'}"],
        {"ailments": ["hung wandb"]},
        {"ailments": ["hung all-reduce", "death"], "arguments": ["optim.lr=0.5"]},
        impatient=["wandb", "all-reduce", "kernels"],
    )
    assert done.statuses == [1, -9]
    assert [*done.checks] == CHECKS and done.statuses_of_checks["devices"] == "ok"
    assert done.statuses_of_checks["speed"] in ("ok", "note") and done.statuses_of_checks["steps"] == "skipped"
    assert "optim.lr is 0.5" in failures(done, "agreement")[0]["message"]
    assert "Not a directory" in failures(done, "folder")[0]["message"]
    assert "not finished after 3 s, at" in failures(done, "wandb")[0]["message"]
    assert any(f["ranks"] == [1] and "ailments.py" in f["message"] for f in failures(done, "all-reduce"))
    assert any(f["ranks"] == [1] and "no answer" in f["message"] for f in failures(done, "kernels"))


def test_a_signal_ends_it_with_the_report_so_far(tmp_path):
    done = examine(["--json", f"run.dir={tmp_path}", "wandb.mode=disabled"], {"ailments": ["signal"]})
    assert done.statuses == [1] and [*done.checks] == CHECKS[:-1]
    assert done.statuses_of_checks["folder"] == "ok" and "signal" in failures(done, "kernels")[0]["message"]
    assert not [*tmp_path.iterdir()]


def test_a_device_that_miscalculates_is_not_used_further(tmp_path):
    done = examine([f"run.dir={tmp_path}", "wandb.mode=disabled"], {"ailments": ["bad arithmetic"]})
    assert done.statuses == [1] and "gets a matrix product wrong" in done.stdout
    assert done.stdout.count("not run, because") == 4 and done.stdout.endswith("Not fit to train: see devices.\n")


def test_a_rank_that_never_starts_is_reported():
    done = examine(["--json", "--timeout=1"], {"env": {"WORLD_SIZE": "2"}}, impatient=["meeting"])
    assert done.statuses == [1] and done.statuses_of_checks == {"meeting": "failed"}


def test_a_typo_is_the_users_error_and_is_reported_once():
    done = examine(["model.dropuot=0.1"], {}, {})
    assert done.statuses == [2, 2] and not done.stdout and done.stderr.count("Did you mean model.dropout?") == 1
