"""Run everything that needs a GPU in under ten minutes, on all the GPUs there are, and write a report.

It needs no network and no corpus, and Polyhead need not be installed. Without a GPU it rehearses every part on the CPU
at a tiny size. The exit status is 0 if every part passed. docs/performance.md describes the parts.
"""

import argparse
import math
import os
import re
import signal
import sys
import tempfile
import time
import tomllib
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

from gpu_parts.report import write_report
from gpu_parts.schedule import Part, Schedule

ROOT = Path(__file__).resolve().parents[1]
MINUTES = 9  # the parts' time limits below are for a whole of this length, and scale with it
REHEARSED_GPUS = 2


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", nargs="?", help="the prefix of PREFIX.en and PREFIX.de (default: generated text)")
    parser.add_argument("--minutes", type=float, default=MINUTES, help=f"the limit of the whole (default: {MINUTES})")
    parser.add_argument("--only", default="", metavar="REGEX", help="run only the parts whose names match")
    options = parser.parse_args()
    for file in (f"{options.corpus}.{language}" for language in ("en", "de") if options.corpus):
        if not Path(file).is_file():
            parser.error(f"there is no file {file}")
    if not options.minutes > 0:
        parser.error("--minutes must be above 0")
    try:
        options.only = re.compile(options.only)
    except re.error as error:
        parser.error(f"--only is no regular expression: {error}")
    return options


def install(site: Path) -> None:
    """Make this checkout importable from `site` as the package `polyhead`, with the version that pip would record."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    (site / "polyhead").mkdir(parents=True)
    for folder in project["tool"]["setuptools"]["package-dir"].values():
        (site / "polyhead" / folder).symlink_to(ROOT / folder)
    version = project["project"]["version"]
    (record := site / f"polyhead-{version}.dist-info").mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: polyhead\nVersion: {version}\n")


def call(function: str, *arguments: object) -> list[str]:
    """Return the command that runs a function of `gpu_parts`."""
    return [sys.executable, "-m", "gpu_parts", function, *map(str, arguments)]


def plan(gpus: int, scratch: Path, rehearsal: bool) -> list[Part]:
    """Return the parts, the most valuable first."""
    # Parts that time nothing share the GPUs, and leave half of several to those that need one alone.
    pytest = [sys.executable, "-m", "pytest", "-m", "gpu", "-v", "--tb=short", "-p", "no:cacheprovider"]
    files = [file for file in sorted(ROOT.glob("tests/**/test_*.py")) if "pytest.mark.gpu" in file.read_text()]
    tests = [
        Part(f"tests/{file.parent.name}/{file.name}", [*pytest, f"--basetemp={scratch / f'tests-{n}'}", str(file)], 220)
        for n, file in enumerate(files)
    ]
    learning = [Part(name, call("learning:to_bleu", name), 170, needs=("corpus",)) for name in ("muon", "auto")]
    variants = Part("variants", call("training:variants"), 170, needs=("shards",))
    doctor = [sys.executable, "-m", "polyhead.launch", "doctor", f"run.dir={scratch}", "wandb.mode=offline"]
    doctor_part = Part("doctor", [*doctor, "model=tiny" if rehearsal else "model=big"], 120, gpus, shows_log=True)
    untimed = [*tests, *learning, variants, *[doctor_part] * (gpus == 1)]
    for part in untimed:
        part.share = Fraction(1, 1 if rehearsal else math.ceil(len(untimed) / max(1, gpus // 2)))

    def big(name: str, ranks: int, seconds: float, *cases: str) -> Part:
        return Part(name, call("training:big", *cases), seconds, ranks, needs=("shards",))

    parts = [
        Part("corpus", call("corpus:write"), 40, gpus=0),
        Part("shards", call("corpus:prepare"), 120, gpus=0, needs=("corpus",)),
        *tests,
        big("big", 1, 130, "", "train.cuda_graphs=false"),
        Part("plain loop", call("training:plain_loop"), 70, needs=("shards",)),
        doctor_part,
    ]
    if gpus > 1:
        fixed = ["zero.overlap=true", "zero.overlap=false", "zero.overlap=false train.cuda_graphs=false"]
        parts.append(big(f"big on {gpus}", gpus, 170, "", *fixed))
    parts += [*learning, variants, Part("decoding", call("learning:decoding_speed"), 80, needs=("shards",))]
    return parts + [big(f"big on {2**n}", 2**n, 70, "") for n in range(1, (gpus - 1).bit_length())]


def chosen(parts: list[Part], pattern: re.Pattern[str]) -> list[Part]:
    """Return the parts whose names match, with those that they need."""
    names = {part.name for part in parts if pattern.search(part.name)}
    for part in reversed(parts):
        names.update(part.needs if part.name in names else ())
    return [part for part in parts if part.name in names]


def main() -> int:
    options, started = parse(), time.monotonic()
    out = Path(os.environ.get("OUT") or ROOT / "build" / "gpu-check").resolve()
    out.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # the parts are then ended, and the report is written
    scale, deadline = options.minutes / MINUTES, started + 60 * options.minutes
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder)
        install(scratch / "site")
        path = [str(scratch / "site"), str(ROOT / "benchmarks"), *filter(None, [os.environ.get("PYTHONPATH")])]
        env = {"OMP_NUM_THREADS": "4", **os.environ, "PYTHONPATH": os.pathsep.join(path), "PYTHONUNBUFFERED": "1"}
        env |= {"WANDB_MODE": "offline", "HF_HUB_OFFLINE": "1", "OUT": str(out), "GPU_CHECK_FOLDER": folder}
        env |= {"GPU_CHECK_CORPUS": str(Path(options.corpus).absolute())} if options.corpus else {}

        # torch is asked in a part of its own, since a broken driver can hang whoever asks.
        parts, title = [Part("machine", call("machine:describe"), 60 * scale, gpus=0)], "GPU check"

        def report() -> None:
            write_report(out, title, parts, time.monotonic() - started)

        try:
            Schedule([], scratch, env, report).run(parts, deadline)
            found = sum(row["table"] == "GPUs" for row in parts[0].rows)
            if parts[0].status == "passed":
                visible = os.environ.get("CUDA_VISIBLE_DEVICES")
                devices = visible.split(",")[:found] if visible else [*map(str, range(found))]
                if not found:
                    title, devices = "Rehearsal on a CPU: no figure here is a GPU's", [""] * REHEARSED_GPUS
                    env |= {"DS_ACCELERATOR": "cpu", "OMP_NUM_THREADS": "1"}
                planned = chosen(plan(len(devices), scratch, not found), options.only)
                parts += [replace(part, seconds=part.seconds * scale) for part in planned]
                Schedule(devices, scratch, env, report).run(parts[1:], deadline)
        except KeyboardInterrupt:
            pass
    print((out / "report.md").read_text(), end="")
    print(f"The report is in {out}.", file=sys.stderr)
    return 0 if len(parts) > 1 and all(part.status == "passed" for part in parts) else 1


if __name__ == "__main__":
    sys.exit(main())
