"""A job that asks for GPUs is not queued with a torch that cannot use them."""

import sys

import pytest

from polyhead.launch.cli import main


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """Folders `cpu` and `gpu` with a torch and a Python each. The submitter has the first, and nothing is queued."""
    for name, version, cuda in (("cpu", "2.13.0+cpu", None), ("gpu", "2.13.0+cu130", "13.0")):
        (torch := tmp_path / name / "torch").mkdir(parents=True)
        (torch / "__init__.py").write_text("raise SystemExit('torch was imported')")
        (torch / "version.py").write_text(f"__version__ = {version!r}\ncuda = {cuda!r}\nhip = None\n")
        (python := tmp_path / name / "python").write_text(f'#!/bin/sh\nPYTHONPATH={torch.parent} {sys.executable} "$@"')
        python.chmod(0o755)
    module = f'module() {{ [ "$2" != elsewhere ] && if [ "$2" = pytorch ]; then PYTHONPATH={tmp_path}/gpu; fi; }}'
    (tmp_path / ".bash_profile").write_text(f"echo Welcome\n{module}\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "cpu"))
    monkeypatch.delenv("DS_ACCELERATOR", raising=False)
    monkeypatch.setattr("polyhead.launch.slurm.queue.submit", lambda jobs: [(jobs.training, "7")])
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "refused"),
    [
        (["slurm=gpu8"], True),
        (["--doctor"], True),
        (["slurm=cpu"], False),
        (["slurm.python=gpu/python"], False),
        (["slurm.python=/only/on/the/nodes/python"], False),
        (["slurm.container=image.sif"], False),
        (["slurm.modules=[cuda]"], True),
        (["slurm.modules=[pytorch]"], False),
        (["slurm.modules=[elsewhere]"], False),
    ],
)
def test_it_is_the_jobs_torch_that_counts(toy, builds, capsys, arguments, refused):
    assert main(["submit", *toy, *arguments]) == 2 * refused
    printed = capsys.readouterr()
    assert ("torch 2.13.0+cpu, a CPU build" in printed.err) == refused and ("job 7" in printed.out) != refused


def test_a_submitter_with_a_gpu_build_may_name_a_python_without(toy, builds, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "gpu"))
    assert [main(["submit", *toy, *more]) for more in ([], ["slurm.python=cpu/python"])] == [0, 2]
    assert "error: this job asks for GPUs, but cpu/python has" in capsys.readouterr().err


def test_a_dry_run_warns_and_prints_its_script(toy, builds, capsys):
    assert main(["submit", "--dry-run", *toy]) == 0
    printed = capsys.readouterr()
    assert printed.err.startswith("warning: this job asks for GPUs") and printed.out.startswith("#!/bin/bash")


def test_setup_lines_are_not_run_so_they_get_a_warning(toy, builds, tmp_path, capsys):
    assert main(["submit", *toy, "slurm.setup=['touch ran']"]) == 0
    assert "unless slurm.setup" in capsys.readouterr().err and not (tmp_path / "ran").exists()


def test_the_user_may_ask_for_cpus(toy, builds, capsys, monkeypatch):
    monkeypatch.setenv("DS_ACCELERATOR", "cpu")
    assert main(["submit", *toy]) == 0 and not capsys.readouterr().err
