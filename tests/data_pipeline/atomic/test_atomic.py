"""Atomic writes and sealed records."""

import json
import os
import signal
import subprocess
import sys

import pytest
from surroundings import with_mount

from polyhead.data_pipeline.atomic import (
    Damaged,
    atomic_folder,
    atomic_write,
    read_record,
    remove_folder,
    write_record,
    write_text,
)
from polyhead.data_pipeline.errors import Failure

IMPORTS = "import os; from pathlib import Path; from polyhead.data_pipeline.atomic import *\n"


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_two_writers_of_one_file_do_not_mix_and_leave_files_of_like_names_alone(tmp_path):
    (tmp_path / ".out.partial").write_text("mine")
    with atomic_write(tmp_path / "out") as first, first.open("w", buffering=1) as file:
        file.write("one\n")
        write_text(tmp_path / "out", "a longer other text\n")
        assert (tmp_path / "out").read_text() == "a longer other text\n"
        file.write("two\n")
    assert contents(tmp_path) == {"out": "one\ntwo\n", ".out.partial": "mine"}


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755, 0o444])
def test_a_replaced_file_keeps_its_mode_and_its_links_and_is_private_meanwhile(tmp_path, mode):
    (target := tmp_path / "target").touch()
    target.chmod(mode)
    (tmp_path / "link").symlink_to(target)
    with atomic_write(tmp_path / "link") as partial:
        partial.write_text("new")
        assert partial.stat().st_mode & 0o077 == 0
    assert (tmp_path / "link").is_symlink() and target.read_text() == "new" and target.stat().st_mode & 0o777 == mode


def test_a_new_file_has_the_usual_mode_and_may_have_the_longest_name(tmp_path):
    (tmp_path / "plain").touch()
    write_text(path := tmp_path / ("語" * 85), "text")
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_leaves_nothing_and_still_ends_the_process(tmp_path, number):
    (tmp_path / "out").write_text("old")
    (tmp_path / "empty").mkdir()
    code = (
        "import signal; signal.signal(signal.SIGHUP, signal.SIG_DFL); signal.signal(2, signal.default_int_handler)\n"
        "with atomic_write(Path('out')), atomic_folder(Path('new')) as a, atomic_folder(Path('empty')) as b:\n"
        f"    (a / 'x').touch(); (b / 'x').touch(); os.kill(os.getpid(), {int(number)}); signal.pause()"
    )
    done = subprocess.run([sys.executable, "-c", IMPORTS + code], cwd=tmp_path, capture_output=True, check=False)
    assert done.returncode == -number
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["empty", "out"] and contents(tmp_path) == {
        "out": "old"
    }


@pytest.mark.parametrize("users", [{}, {"notes": "mine"}])
def test_only_the_named_files_of_a_folder_are_replaced_or_removed(tmp_path, users):
    (folder := tmp_path / "model").mkdir()
    for name, text in ({"a": "old", "b": "old"} | users).items():
        (folder / name).write_text(text)
    with atomic_folder(folder, ["a", "b"]) as partial:
        (partial / "a").write_text("new")
    assert contents(folder) == {"a": "new"} | users and os.listdir(tmp_path) == ["model"]
    remove_folder(folder, ["a", "b"])
    assert contents(folder) == users and os.listdir(tmp_path) == ["model"] * len(users)


@pytest.mark.parametrize("exists", [False, True])
def test_of_two_writers_of_one_folder_the_later_fails(tmp_path, exists):
    if exists:
        (tmp_path / "out").mkdir()
    with pytest.raises(Failure, match="holds b already"), atomic_folder(tmp_path / "out") as slow:
        (slow / "a").write_text("slow")
        (slow / "b").write_text("slow")
        with atomic_folder(tmp_path / "out") as quick:
            (quick / "b").write_text("quick")
    assert contents(tmp_path) == {"out/b": "quick"}


def test_a_mounted_folder_or_file_is_written(tmp_path):
    code = f"with atomic_folder(Path('{tmp_path}')) as p: (p / 'a').touch()\nprint(*os.listdir('{tmp_path}'))"
    assert with_mount(["-t", "tmpfs", "none", tmp_path], IMPORTS + code) == "a\n"
    for name in ("host", "inside"):
        (tmp_path / name).touch()
    with_mount(
        ["--bind", tmp_path / "host", tmp_path / "inside"], f"{IMPORTS}write_text(Path('{tmp_path}/inside'), 'x')"
    )
    assert contents(tmp_path) == {"host": "x", "inside": ""}


def test_a_sealed_record_may_be_formatted_anew_but_not_changed(tmp_path):
    path, record = tmp_path / "r.json", {"rate": 1e-05, "base": 10000.0, "counts": {"7": 2}, "name": "ä"}
    write_record(path, "test", 1, record, sealed=True)
    path.write_text(json.dumps(json.loads(path.read_bytes()), sort_keys=True).replace("10000.0", "10000"))
    assert read_record(path, "test", 1) == record
    path.write_text(path.read_text().replace('"7": 2', '"7": 3'))
    with pytest.raises(Damaged, match="r.json is damaged"):
        read_record(path, "test", 1)
