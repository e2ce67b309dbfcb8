"""Following a tutorial as its reader does, and comparing what it shows with what is printed.

A page's `sh` blocks run in one shell. A `text` block shows the output of the commands before it, with `...` for what is
left out. Any other block is a file, whose path ends the sentence before it, as in "Save this as `spoil.py`:".
"""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import venv
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from support import ON_CPU, ROOT

_BLOCK = re.compile(r"(?:`(?P<path>[^`\n]+)`:\n\n)?^```(?P<language>\w*)\n(?P<body>.*?)^```$", re.S | re.M)
_NUMBER = re.compile(r"\d+(?:[.,:]\d+|e[+-]\d+)*\*?")  # `compare` puts a star after a small p-value


@dataclass
class Step:
    commands: str
    shown: str = ""
    printed: str = ""


def read_steps(page):
    steps = []
    for block in _BLOCK.finditer(page):
        if block["language"] == "sh":
            steps.append(Step(block["body"]))
        elif block["language"] == "text":
            steps[-1].shown += block["body"]
        else:
            assert block["path"], f"the page does not say where to save this:\n{block['body']}"
            steps.append(Step(f"printf %s {shlex.quote(block['body'])} > {block['path']}\n"))
    return steps


def make_checkout(folder):
    """Copy the code to `folder/polyhead`, as `make setup` leaves it, so that a page may add files and install packages.

    The copy has a virtual environment of its own, which reads the libraries of the one that runs the tests.
    """
    checkout = folder / "polyhead"
    for name in ("conf", "data_pipeline", "launch", "train"):
        shutil.copytree(ROOT / name, checkout / name)
    for name in ("Makefile", "pyproject.toml", "requirements.lock"):
        shutil.copy2(ROOT / name, checkout)
    environment = checkout / ".venv"
    venv.create(environment, symlinks=True)
    (libraries,) = environment.glob("lib/python*/site-packages")
    (libraries / "tests.pth").write_text(f"{folder}\nimport site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")
    for name, module in {"polyhead": "polyhead.launch", "pip": "pip"}.items():
        script = environment / "bin" / name
        script.write_text(f'#!/bin/sh\nexec {shlex.quote(str(environment / "bin/python"))} -P -m {module} "$@"\n')
        script.chmod(0o755)
    for stamp in (".installed", ".ready"):  # so that `make` has nothing left to install
        (environment / stamp).touch()
    return checkout


def run_steps(steps, folder):
    """Run the steps in a new checkout, up to the first command that fails, and record what each prints."""
    checkout = make_checkout(folder)
    logs = [folder / f"step-{number}.log" for number in range(len(steps))]
    parts = [f"{{\n{step.commands}}} > {shlex.quote(str(log))} 2>&1\n" for step, log in zip(steps, logs, strict=True)]
    env = os.environ | ON_CPU | {"XDG_CACHE_HOME": str(folder / "cache")}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    env["OMP_NUM_THREADS"] = "1"  # The pages show the output of runs on one thread.
    env |= {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}  # pip reads that 0 as "do not isolate"
    command = ["bash", "-e", "-o", "pipefail", "-c", "".join(parts)]
    with subprocess.Popen(command, cwd=checkout, env=env, stdin=subprocess.DEVNULL, start_new_session=True) as shell:
        try:
            with suppress(subprocess.TimeoutExpired):
                shell.wait(900)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    begun = [(step, log) for step, log in zip(steps, logs, strict=True) if log.exists()]
    for step, log in begun:
        step.printed = log.read_text()
    last, _ = begun[-1]
    assert shell.returncode == 0, f"this failed or did not end:\n{last.commands}\n{last.printed}"
    return checkout


def first_stale_line(shown, printed):
    """Return the first shown line that is not printed after those before it. Numbers and spacing may differ."""

    def plain(line):
        return " ".join(_NUMBER.sub("0", line).split())

    remaining = map(plain, printed.splitlines())
    for line in shown.splitlines():
        if line.strip() not in ("", "..."):
            pattern = re.compile(".*".join(map(re.escape, plain(line).split("..."))))
            if not any(map(pattern.fullmatch, remaining)):
                return line
    return None
