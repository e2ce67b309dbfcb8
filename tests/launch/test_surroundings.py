"""A fault of a command's surroundings gets one message and a nonzero status, and a bug keeps its traceback."""

import errno
import os
import shlex
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support import execute

from polyhead.launch.cli import run_command

PROGRAM = """
import sys
from polyhead.launch.cli import run_command
def command():
    {}
    return 0
sys.exit(run_command(command))
"""
SWALLOWED = "import contextlib\n    with contextlib.suppress(Exception): print('x', flush=True)"
READ = "from polyhead.launch.console import inputs; list(inputs.lines_and_pauses(None))"
FULL, CLOSED = "cannot write to stdout: No space left on device.", "cannot write to stdout: it is closed."


def shell(script, folder, code=None):
    start = ["-c", PROGRAM.format(code)] if code else ["-m", "polyhead.launch"]
    return execute("bash", "-c", script.replace("RUN", shlex.join([sys.executable, *start])), cwd=folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "code", "status", "message"),
    [
        ("RUN --help >/dev/full", None, 1, FULL),
        ("PYTHONUNBUFFERED=1 RUN report --help >/dev/full", None, 1, FULL),
        ("RUN >/dev/full", "sys.stdout.buffer.write(bytes(10**6))", 1, FULL),
        ("RUN >/dev/full", SWALLOWED, 1, FULL),
        ("RUN --version >&-", None, 1, CLOSED),
        ("RUN <&-", READ, 2, "cannot read the input: stdin is closed."),
        ("mkdir a; cd a; rmdir ../a; RUN translate x", None, 1, "the working folder has been deleted. Change to one"),
        ("ulimit -v 300000; RUN", "rows = []\n    while True: rows.append([0] * 1000)", 1, "out of memory."),
    ],
)
def test_a_fault_gets_one_message(tmp_path, script, code, status, message):
    done = shell(script, tmp_path, code)
    assert (done.returncode, len(done.stderr.splitlines())) == (status, 1), done.stderr
    assert done.stderr.startswith(f"error: {message}")


@pytest.mark.slow
@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", "<&- 2>&-"])
def test_without_stderr_the_results_and_the_status_stay_as_they_are(tmp_path, redirection):
    done = shell(f"RUN {redirection}", tmp_path, "print('note', file=sys.stderr); print('result')")
    assert (done.returncode, done.stdout) == (0, "result\n")
    done = shell(f"RUN nonsense {redirection}", tmp_path)
    assert (done.returncode, done.stdout) == (2, "")


@pytest.mark.slow
def test_no_file_takes_the_place_of_a_closed_stream(tmp_path):
    code = "import os\n    with open('out', 'w') as file: os.write(2, b'noise'); file.write('text')"
    assert shell("RUN <&- >&- 2>&-", tmp_path, code).returncode == 0 and (tmp_path / "out").read_text() == "text"


@pytest.mark.slow
def test_a_reader_that_has_had_enough_ends_the_command_in_silence(tmp_path):
    done = shell("set -o pipefail; RUN | head -1", tmp_path, "while True: print('line')")
    assert (done.returncode, done.stdout, done.stderr) == (141, "line\n", "")


def fail(error, cause=None):
    raise error from cause


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (lambda: open("/dev/null/x"), "/dev/null/x: Not a directory."),  # noqa: SIM115
        (lambda: fail(OSError(errno.ESTALE, "Stale file handle")), "Stale file handle."),
        (lambda: fail(ValueError("no config"), PermissionError(13, "Permission denied", "a")), "a: Permission denied."),
        (lambda: torch.empty(1 << 58), "out of memory"),
        (lambda: np.empty(1 << 58), "out of memory"),
        (lambda: fail(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB.\nMore")), "out of memory"),
        (lambda: fail(ImportError("libtorch.so: failed to map segment from shared object")), "out of memory"),
        (lambda: fail(RuntimeError("can't start new thread")), "can't start new thread."),
        (lambda: save_file({"a": torch.zeros(1)}, "/dev/null/x"), "Not a directory"),
        (lambda: __import__("absent_library"), "the module absent_library is not installed"),
    ],
)
def test_an_error_of_the_system_gets_one_message_whichever_library_raises_it(capsys, command, message):
    assert run_command(command) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ") and message in line


def test_a_working_folder_that_is_deleted_meanwhile_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert run_command(lambda: tmp_path.rmdir() or os.path.abspath("x")) == 1
    assert "the working folder has been deleted" in capsys.readouterr().err


def test_a_bug_keeps_its_traceback_and_any_error_does_on_request(monkeypatch):
    with pytest.raises(RuntimeError, match="size"):
        run_command(lambda: torch.zeros(2) + torch.zeros(3))
    monkeypatch.setenv("POLYHEAD_TRACEBACK", "1")
    with pytest.raises(NotADirectoryError):
        run_command(lambda: open("/dev/null/x"))  # noqa: SIM115
