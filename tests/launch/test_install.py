"""Which build of torch `make install` installs. The builds are empty wheels, and pip reads no index."""

import os
import shutil
import venv
import zipfile
from pathlib import Path

import pip
import pytest
from support import ROOT, execute


def program(path, code):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{code}\n")
    path.chmod(0o755)


def with_gpus(folder, driver, capabilities):
    """Return an environment whose nvidia-smi reports these GPUs."""
    code = f"""case $1 in
        -L) for _ in {capabilities}; do echo GPU; done ;;
        *driver_version) echo {driver} ;;
        *compute_cap) printf '%s\\n' {capabilities} ;;
    esac"""
    program(folder / "tools/nvidia-smi", code)
    return {"PATH": f"{folder / 'tools'}:{os.environ['PATH']}", "TORCH_BUILD": "", "MAKEFLAGS": ""}


@pytest.mark.parametrize(
    ("driver", "capabilities", "wanted"),
    [  # from the table of compute capabilities in `torch.cuda`, and NVIDIA's of drivers
        ("580.65.06", "9.0", "torch===2.13.0"),
        ("570.86.15", "9.0", "torch==2.13.0+cu126"),
        ("580.65.06", "7.0", "torch==2.13.0+cu126"),
        ("580.65.06", "8.6 6.0", "torch==2.13.0+cu126"),
        ("580.65.06", "7.5 12.0", "torch===2.13.0"),
        ("575.57.08", "9.0 10.0", "torch==2.13.0+cu129"),
        ("470.256.02", "unknown", "torch==2.13.0+cu126"),
        ("", "", "torch==2.13.0+cpu"),
        ("580.65.06", "7.0 10.0", None),
    ],
)
def test_the_build_suits_the_driver_and_every_gpu(tmp_path, driver, capabilities, wanted):
    program(tmp_path / "python", '[ "$1" = -m ] && echo "$@"')
    env = with_gpus(tmp_path, driver, capabilities)
    done = execute("sh", "launch/install_torch.sh", tmp_path / "python", "torch==2.13.0", env=env)
    assert (done.returncode, done.stdout.split()[-1:]) == ((0, [wanted]) if wanted else (2, []))


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "launch").mkdir()
    for name in ("Makefile", "pyproject.toml", "launch/install_torch.sh"):
        shutil.copy(ROOT / name, tmp_path / name)
    return tmp_path


@pytest.mark.slow
def test_make_reinstalls_when_the_build_changes_and_only_then(checkout):
    (checkout / "requirements.lock").write_text("torch==2.13.0\n")
    for version in ("2.13.0", "2.13.0+cpu", "2.13.0+cu126"):
        with zipfile.ZipFile(checkout / f"torch-{version}-py3-none-any.whl", "w") as wheel:
            info = f"torch-{version}.dist-info"
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", f"{info}/METADATA,,\n{info}/WHEEL,,\n{info}/RECORD,,\n")
    venv.create(checkout / ".venv", symlinks=True)
    (libraries,) = checkout.glob(".venv/lib/python*/site-packages")
    (libraries / "pip").symlink_to(Path(pip.__file__).parent)
    program(checkout / ".venv/bin/pip", "")
    env = with_gpus(checkout, "", "") | {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(checkout), "PYTHONPATH": ""}

    def make(build, target="install"):
        done = execute("make", target, "PIP=true", env=env | {"TORCH_BUILD": build}, cwd=checkout)
        (installed,) = libraries.glob("torch-*.dist-info")
        return done.returncode, "installing" in done.stderr, installed.stem.removeprefix("torch-")

    assert make("") == (0, True, "2.13.0+cpu")
    assert make("default", "setup") == (0, True, "2.13.0")
    assert make("default") == (0, False, "2.13.0")
    assert make("cu126") == (0, True, "2.13.0+cu126")
    (checkout / ".venv/.installed").unlink()  # as when the dependencies change, on a login node
    assert make("") == (0, True, "2.13.0+cu126")
    assert make("cu999") == (2, True, "2.13.0+cu126")


def test_the_gpu_check_installs_nothing_and_prefers_the_checkouts_python(checkout):
    def commands(*arguments):
        command = [
            "env",
            "-uPYTHON",
            "-uMAKEFLAGS",
            "-uMAKELEVEL",
            "make",
            "-n",
            "gpu-check",
            "ARGS=--quick",
            *arguments,
        ]
        return execute(*command, cwd=checkout).stdout

    assert commands() == "python3 benchmarks/gpu_check.py --quick\n"
    program(checkout / ".venv/bin/python", "")
    assert commands() == ".venv/bin/python benchmarks/gpu_check.py --quick\n"
    assert commands("PYTHON=other") == "other benchmarks/gpu_check.py --quick\n"
