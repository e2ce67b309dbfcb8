"""Measure the figures of docs/multilingual.md: one model of six directions against six, and what a small one gains.

Every run is `experiment=auto` on one core. Two train at once, and are pinned to a core each.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, permutations
from pathlib import Path
from typing import Any

from polyhead.data_pipeline.readers.text import read_lines

SIX = list(permutations(("en", "de", "fr"), 2))
FEW_PAIRS = 2000

Runs = Mapping[str, Sequence[str]]  # Each run has a name and its overrides.


def train(options: argparse.Namespace, *queues: Runs) -> dict[str, Any]:
    """Train each queue's runs one after another on a core of its own, and return their results by name."""
    sets = [f"data.valid={options.multi30k / 'val'}", f"data.test={options.multi30k / 'test_2016_flickr'}"]

    def work(queue: Runs, core: int) -> None:
        for name, overrides in queue.items():
            command = ["taskset", "-c", str(core), sys.executable, "-m", "polyhead.launch", "train", "experiment=auto"]
            command += [*sets, *overrides, "wandb.mode=disabled", f"run.dir={options.out / name}"]
            with (options.out / f"{name}.log").open("w") as log:
                subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, stdout=log, stderr=log, check=True)

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, queues, sorted(os.sched_getaffinity(0))))
    return {name: json.loads((options.out / name / "results.json").read_bytes()) for queue in queues for name in queue}


def six(options: argparse.Namespace) -> None:
    corpus, names = f"data.train={options.multi30k / 'train'}", ["-".join(pair) for pair in SIX]
    single = {name: [corpus, f"data.directions=[{name}]", f"train.max_minutes={options.minutes}"] for name in names}
    joint = {"all": [corpus, f"data.directions=[{','.join(names)}]", f"train.max_minutes={6 * options.minutes}"]}
    results = train(options, single, joint)
    together = results["all"]["test"]["directions"]
    rows = {"Six models": [results[name]["test"]["bleu"] for name in names]}
    rows["One model"] = [together[name]["bleu"] for name in names]
    print(f"| | {' | '.join(names)} | Mean |\n{'|---' * 8}|")
    for label, scores in rows.items():
        print(f"| {label} | {' | '.join(f'{score:.1f}' for score in [*scores, statistics.mean(scores)])} |")
    print(f"\nIn the wrong language: {results['all']['test']['off_target']:.2%}")


def few(options: argparse.Namespace) -> None:
    """English to French has only a few pairs. It is trained alone, and with one or two directions that have all."""
    names, runs = ["en-fr", "en-de", "de-fr"], {}
    for count, name in enumerate(names, 1):
        for side in name.split("-"):
            lines = islice(read_lines(options.multi30k / f"train.{side}.gz"), FEW_PAIRS if count == 1 else None)
            (options.out / f"part{count}.{side}").write_text("".join(line + "\n" for line in lines), encoding="utf-8")
        corpora = ",".join(str(options.out / f"part{number + 1}") for number in range(count))
        settings = [f"data.train=[{corpora}]", f"data.directions=[{','.join(names[:count])}]"]
        runs["+".join(names[:count])] = [*settings, f"train.max_minutes={2 * options.minutes}"]
    for name, results in train(options, *(dict([*runs.items()][core::2]) for core in (0, 1))).items():
        scores = results["test"].get("directions", {}).get("en-fr", results["test"])
        print(f"en-fr from {FEW_PAIRS:,} pairs, in {name}: BLEU {scores['bleu']:.1f}, chrF {scores['chrf']:.1f}")


def main() -> None:
    tables = {"six": six, "few": few}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument(
        "multi30k", type=Path, help="holds train, val and test_2016_flickr as .en.gz, .de.gz and .fr.gz"
    )
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables), help="which to make")
    parser.add_argument("--minutes", type=float, default=1.5, help="of each bilingual model; `few` takes twice that")
    parser.add_argument("--out", type=Path, default=Path("runs/multilingual"), help="for the runs, which are kept")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.tables:
        tables[name](options)


if __name__ == "__main__":
    main()
