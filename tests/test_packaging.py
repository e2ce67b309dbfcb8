"""Polyhead installed away from its checkout."""

import json
import shutil
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from support import ROOT, deepspeed, execute

FOLDERS = ("conf", "data_pipeline", "launch", "train")


def run(*command, **options):
    done = execute(*command, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the working tree, so that building leaves nothing in ours."""
    copy = tmp_path_factory.mktemp("source")
    for name in FOLDERS:
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m copy"):
        run("git", *command.split(), cwd=copy)
    run(sys.executable, "-m", "build", "--no-isolation", cwd=copy)  # the wheel is built from the sdist
    return copy


@pytest.mark.slow
def test_the_wheel_holds_every_source_file_under_one_name(source):
    tracked = run("git", "ls-files", *FOLDERS, cwd=source).splitlines()
    names = zipfile.ZipFile(next(source.glob("dist/*.whl"))).namelist()
    tracked.remove("launch/install_torch.sh")
    assert {n for n in names if ".dist-info/" not in n} == {f"polyhead/{n}" for n in tracked}


@pytest.mark.slow
@pytest.mark.parametrize(("origin", "ranks"), [("wheel", 2), ("git", 1)])
def test_an_installed_copy_trains(source, toy, tmp_path, origin, ranks):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    python = tmp_path / "env/bin/python"
    # It borrows our dependencies. The .pth files of a folder named in a .pth are not read, so not our editable install.
    site = Path(run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"))
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    package = next(source.glob("dist/*.whl")) if origin == "wheel" else f"git+{source.as_uri()}"
    run(
        python, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--ignore-installed", package, cwd=tmp_path
    )
    assert run(python, "-c", "import polyhead.train as t; print(t.__file__)", cwd=tmp_path).startswith(str(site))

    (tmp_path / "train.py").write_text("raise SystemExit('a file of the user was imported')")
    arguments = ["--module", "polyhead.launch.train", *toy, "data.dir=fresh", "run.dir=run"]
    done = deepspeed(ranks, *arguments, python=python, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("preparing 400 pairs") == 1
    assert json.loads((tmp_path / "run/results.json").read_text())["step"] == 6
    assert run(tmp_path / "env/bin/polyhead", "translate", "run", input="A cat.\n", cwd=tmp_path)


def test_the_lock_holds_versions_and_no_urls():
    lines = (ROOT / "requirements.lock").read_text().splitlines()
    assert lines and all(line.count("==") == 1 and not set(line) & set("/@+ ") for line in lines)
