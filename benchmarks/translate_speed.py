"""Measure how fast Polyhead, Eole, CTranslate2 and Marian translate, in interleaved turns.

`polyhead+int8` and `polyhead+fp32` are `--engine ctranslate2`. All but Marian have the same weights.
Each peer runs at every batch size, and counts at its best. docs/translating.md has the method.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import sacrebleu
from contenders.install import interpreter
from turns import ALLOCATOR, HERE

from polyhead.launch import cli
from polyhead.launch.console.inputs import pairs
from polyhead.train.storage.model_folder import ModelMetadata, find_model

CONTENDERS = [
    *("polyhead", "polyhead+fp32", "polyhead+int8", "polyhead+int8+shortlist"),
    *("ctranslate2", "ctranslate2+workers"),
    *("eole", "eole+allocator", "marian", "marian+int8"),
]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("model", type=Path, help="a run or a model folder; pre-norm, for Eole")
    parser.add_argument("source", type=Path)
    parser.add_argument("reference", type=Path)
    parser.add_argument("--contenders", nargs="+", default=CONTENDERS, choices=CONTENDERS)
    parser.add_argument("--marian", type=Path, help="a folder that learn_marian.py wrote; else Marian is left out")
    parser.add_argument("--pairs", help="the training corpus; else the shortlist is left out")
    parser.add_argument("--batches", type=int, nargs="+", default=[64, 128], help="the peers' sizes, in sentences")
    parser.add_argument("--beam", type=int, default=4, help="hypotheses")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"], help="of all")
    parser.add_argument("--turns", type=int, default=3, help="for each contender")
    parser.add_argument("--peers", type=Path, default=HERE.parent / ".peers", help="where they are installed")
    options = parser.parse_args()
    options.model = find_model(options.model).resolve()
    options.contenders = [name for name in options.contenders if options.marian or not name.startswith("marian")]
    options.contenders = [name for name in options.contenders if options.pairs or "shortlist" not in name]
    shape = ModelMetadata.load(options.model).model
    if (shape.norm != "pre" or shape.variants) and any("eole" in name for name in options.contenders):
        parser.error("Eole's driver takes only a pre-norm model without variants; leave it out of --contenders")
    return options


def take_turn(contender: str, job: dict[str, Any], peers: Path) -> dict[str, Any]:
    name, _, variant = contender.partition("+")
    python, needed = (Path(sys.executable), {}) if name == "polyhead" else interpreter(name, peers)
    env = {**os.environ, **needed, **(ALLOCATOR if variant == "allocator" else {})}
    files = [Path(job["workdir"]) / file for file in ("job.json", "result.json")]
    files[0].write_text(json.dumps({**job, "variant": variant}))
    command = [python, HERE / "contenders" / f"translate_{name}.py", *files]
    if (done := subprocess.run(command, env=env, capture_output=True, text=True, check=False)).returncode:
        raise SystemExit(f"{contender} failed:\n{done.stderr[-3000:]}")
    return json.loads(files[1].read_text())


def print_table(results: dict[str, dict[int, list[dict[str, Any]]]], references: list[str]) -> None:
    def rates(taken: list[dict[str, Any]]) -> list[float]:
        return [len(references) / turn["seconds"] for turn in taken]

    best = {
        name: max(sizes.items(), key=lambda item: statistics.median(rates(item[1]))) for name, sizes in results.items()
    }
    first, (_, ours) = next(iter(best.items()))
    print(f"| | Batch | Sentences/s, median | Range | Over {first}'s | BLEU | Length ratio | Lines as {first}'s |")
    print("|---|---|---|---|---|---|---|---|")
    for name, (batch, taken) in best.items():
        rate, outputs = statistics.median(rates(taken)), taken[0]["outputs"]
        bleu = sacrebleu.corpus_bleu(outputs, [references])
        same = statistics.mean(a == b for a, b in zip(outputs, ours[0]["outputs"], strict=True))
        print(
            f"| {name} | {batch or 'default'} | {rate:.0f} | {min(rates(taken)):.0f} to {max(rates(taken)):.0f} | "
            f"{rate / statistics.median(rates(ours)):.2f}× | "
            f"{bleu.score:.2f} | {bleu.ratio:.2f} | {same:.1%} |"
        )


def main() -> None:
    options = parse()
    texts, references = map(list, zip(*pairs(options.source, options.reference), strict=True))
    results: dict[str, dict[int, list[dict[str, Any]]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as scratch:
        job = {"model": str(options.model), "export": f"{scratch}/export", "workdir": scratch, "texts": texts}
        job |= {"beam": options.beam, "device": options.device, "marian": str(options.marian), "pairs": options.pairs}
        if cli.main(["export", str(options.model), "--format", "ctranslate2", "-o", f"{scratch}/export"]):
            raise SystemExit(1)
        for turn in range(1, options.turns + 1):
            for name in options.contenders:
                for batch in [0] if name.startswith("polyhead") else options.batches:
                    result = take_turn(name, {**job, "alpha": 0.6, "batch": batch}, options.peers)
                    results[name][batch].append(result)
                    print(f"turn {turn}: {name} {batch or ''} {len(texts) / result['seconds']:.1f}/s", file=sys.stderr)
    print_table(results, references)


if __name__ == "__main__":
    main()
