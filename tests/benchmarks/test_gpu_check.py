"""The frame of `benchmarks/gpu_check.py`, with small programs in place of its parts."""

import json
import sys
import time
from fractions import Fraction

import psutil
import pytest
from support import ROOT, execute, wait_for

from polyhead.train.distributed.launchers import has_ended


@pytest.fixture
def gpu_check(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import gpu_check

    return gpu_check


def shell(script):
    return ["/bin/sh", "-c", script]


def row(**cells):
    return f'echo "{json.dumps({"table": "Figures", **cells}).replace(chr(34), chr(92) + chr(34))}" >> $GPU_CHECK_ROWS'


def run(gpu_check, folder, parts, devices=("0",), seconds=60):
    def report():
        gpu_check.write_report(folder, "Test", parts, 0)
        reports.append(json.loads((folder / "report.json").read_text()))

    reports = []
    gpu_check.Schedule([*devices], folder, {"PATH": "/usr/bin:/bin"}, report).run(parts, time.monotonic() + seconds)
    return reports


def test_a_failing_and_a_hanging_part_still_yield_a_report(gpu_check, tmp_path):
    part, pid = gpu_check.Part, tmp_path / "pid"
    reports = run(
        gpu_check,
        tmp_path,
        [
            part("fails", shell("echo the cause; exit 3"), 60),
            part("hangs", shell(f"{row(Before='the hang')}; setsid sleep 600 & echo $! > {pid}; wait"), 1.5),
            part("depends", shell("true"), 60, needs=("fails",)),
            part("passes", shell(row(After="a|b")), 60),
        ],
    )
    statuses = [[entry["Status"] for entry in report["parts"]] for report in reports]
    assert statuses[1] == ["failed", "waiting", "waiting", "waiting"]
    assert statuses[-1] == ["failed", "timed out", "not run: it needs fails", "passed"]
    assert reports[-1]["tables"] == {"Figures": [{"Before": "the hang"}, {"After": "a|b"}]}
    text = (tmp_path / "report.md").read_text()
    assert "1 of 4 parts passed" in text and "    the cause" in text and r"a\|b" in text
    left = [process for process in psutil.process_iter() if process.pid == int(pid.read_text())]
    wait_for(lambda: all(map(has_ended, left)), 10)


def test_no_part_starts_once_the_time_of_the_whole_is_up(gpu_check, tmp_path):
    (*_, report) = run(gpu_check, tmp_path, [gpu_check.Part("late", shell("true"), 60)], seconds=0)
    assert report["parts"][0]["Status"] == "not run: no time was left"


def test_timed_parts_get_gpus_of_their_own_and_the_others_share(gpu_check, tmp_path):
    def part(name, **options):
        return gpu_check.Part(name, shell(row(Part=name, Rank="$RANK", On="$CUDA_VISIBLE_DEVICES")), 60, **options)

    half = Fraction(1, 2)
    parts = [part("a", share=half), part("timed"), part("all", gpus=2), part("b", share=half)]
    rows = run(gpu_check, tmp_path, parts, devices=("4", "7"))[-1]["tables"]["Figures"]
    assert sorted(tuple(cells.values()) for cells in rows) == [
        ("a", "", "4"),
        ("all", "0", "4,7"),
        ("all", "1", "4,7"),
        ("b", "", "4"),
        ("timed", "", "7"),
    ]


@pytest.mark.parametrize(("gpus", "scaled"), [(1, []), (2, [2]), (6, [2, 4, 6]), (8, [2, 4, 8])])
def test_big_is_timed_from_one_gpu_to_all(gpu_check, tmp_path, gpus, scaled):
    parts = gpu_check.plan(gpus, tmp_path, rehearsal=False)
    assert sorted(part.gpus for part in parts if part.name.startswith("big")) == [1, *scaled]
    assert len({part.name for part in parts}) == len(parts) and all(part.gpus <= gpus for part in parts)


def test_the_checkout_is_importable_without_being_installed(gpu_check, tmp_path):
    gpu_check.install(tmp_path)
    code = "import importlib.metadata as m, polyhead.conf as c; print(m.version('polyhead'), c.__file__)"
    done = execute(sys.executable, "-S", "-c", code, env={"PYTHONPATH": str(tmp_path)}, cwd=tmp_path.parent)
    assert done.stdout.split()[1:] == [str(tmp_path / "polyhead" / "conf" / "__init__.py")], done.stderr
