"""Compare the training speed and the losses of this checkout with those of an earlier commit, in interleaved turns.

python benchmarks/commit_speed.py b2dcdea experiment=multi30k data.train=multi30k/train
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import turns


def unpack(commit: str, folder: Path) -> None:
    """Write the commit's files so that `folder`, on `PYTHONPATH`, offers them as the package `polyhead`."""
    package = folder / "polyhead"
    package.mkdir()
    archive = subprocess.run(["git", "archive", commit], cwd=turns.HERE.parent, stdout=subprocess.PIPE, check=True)
    subprocess.run(["tar", "-x"], cwd=package, input=archive.stdout, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("commit")
    parser.add_argument("overrides", nargs="+", metavar="KEY=VALUE", help="for both")
    parser.add_argument("--turns", type=int, default=3, help="for each")
    parser.add_argument("--warmup-steps", type=int, default=10, help="untimed")
    parser.add_argument("--steps", type=int, default=60, help="timed")
    options = parser.parse_intermixed_args()
    speeds, losses = defaultdict(list), {}
    with tempfile.TemporaryDirectory() as scratch:
        unpack(options.commit, Path(scratch))
        job = {"workdir": scratch, "device": "cpu", "seed": 1, **vars(options)}
        overrides = [f"data.dir={scratch}/shards", *options.overrides]
        for turn in range(1, options.turns + 1):
            # The earlier commit goes first and writes the shards, since it may not read later ones.
            for name, env in ((options.commit, {"PYTHONPATH": scratch}), ("this checkout", {})):
                speeds[name].append(turns.polyhead(job, overrides, env).tokens_per_s)
                rows = Path(scratch, "run", "metrics.jsonl").read_text().splitlines()
                losses[name] = [json.loads(row)["train/loss"] for row in rows[: options.warmup_steps + options.steps]]
                print(f"turn {turn}: {name} {speeds[name][-1]:,.0f}", file=sys.stderr)
    print(f"| | Target tokens/s, median | Range | Over {options.commit} | Last loss | Largest difference in loss |")
    print("|---|---|---|---|---|---|")
    for name, taken in speeds.items():
        speed = statistics.median(taken)
        difference = max(abs(a - b) for a, b in zip(losses[name], losses[options.commit], strict=True))
        print(
            f"| {name} | {speed:,.0f} | {min(taken):,.0f} to {max(taken):,.0f} | "
            f"{speed / statistics.median(speeds[options.commit]):.2f}× | {losses[name][-1]:.4f} | {difference:.1e} |"
        )


if __name__ == "__main__":
    main()
