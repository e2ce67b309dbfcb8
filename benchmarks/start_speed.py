"""Measure how soon the commands answer, beside the time of `import torch`, in interleaved turns."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

POLYHEAD = str(Path(sys.executable).with_name("polyhead"))


def to_the_end(*command: str) -> float:
    """Return the seconds that a command takes on one line of input."""
    start = time.perf_counter()
    subprocess.run(command, input=b"A dog runs on the beach.\n", capture_output=True, check=True)
    return time.perf_counter() - start


def to_the_first_line(*command: str) -> float:
    """Return the seconds until a command prints its first line, and end it there."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        assert process.stdout
        line, seconds = process.stdout.readline(), time.perf_counter() - start
        process.kill()
    if "is starting" not in line:
        raise SystemExit(line)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("model", help="a run or a model folder")
    parser.add_argument("--turns", type=int, default=5, help="after one that fills the caches")
    options = parser.parse_args()
    translate = (POLYHEAD, "translate", options.model)
    seconds = defaultdict(list)
    for _ in range(1 + options.turns):
        seconds["`import torch`"].append(to_the_end(sys.executable, "-c", "import torch"))
        seconds["`translate`, one line"].append(to_the_end(*translate))
        seconds["The same with `--engine ctranslate2`"].append(to_the_end(*translate, "--engine", "ctranslate2"))
        with tempfile.TemporaryDirectory() as folder:
            train = (POLYHEAD, "train", "experiment=multi30k", f"run.dir={folder}")
            seconds["`train`, to its first line"].append(to_the_first_line(*train))
    medians = {name: statistics.median(taken[1:]) for name, taken in seconds.items()}
    print("| | Seconds, median | Range | Over `import torch` |\n|---|---|---|---|")
    for name, (_, *taken) in seconds.items():
        ratio = medians[name] / medians["`import torch`"]
        print(f"| {name} | {medians[name]:.2f} | {min(taken):.2f} to {max(taken):.2f} | {ratio:.2f}× |")


if __name__ == "__main__":
    main()
