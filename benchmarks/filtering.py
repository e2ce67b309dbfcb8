"""Measure the figures of docs/filtering.md: what `data.filter` removes from corpora with planted noise, and how fast.

`--opusfilter PYTHON` names an interpreter that has `opusfilter[eflomal]`, which is then measured on the same files.
"""

import argparse
import json
import logging
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from polyhead.data_pipeline.config import Entry, default_cache
from polyhead.data_pipeline.filtering.scores import scores_of
from polyhead.data_pipeline.readers.corpus import Corpus

CORPORA = {
    "multi30k": ("multi30k/train", "en", "de"),
    "tatoeba": ("tatoeba/deu-eng.zip", "en", "de"),
    "kyoto": ("kyoto/train", "ja", "en"),
    "bribri": ("americasnlp/bribri/train", "es", "bzd"),
    "wixarika": ("americasnlp/wixarika/train", "es", "hch"),
}
NOISE, THRESHOLD = 0.3, 0.5
Pairs = list[tuple[str, str]]


def read(data: Path, path: str, source: str, target: str) -> Pairs:
    entry = Entry(path=str(data / path), source_lang=source, target_lang=target)
    return [pair for pair in Corpus(entry, "train", default_cache()) if all(pair)]


def swapped(pairs: Pairs, seed: int) -> tuple[Pairs, np.ndarray]:
    """Return the pairs with some of their targets exchanged for others of like length, and a mask of those."""
    random, noisy = np.random.default_rng(seed), list(pairs)
    chosen = sorted(random.permutation(len(pairs))[: int(NOISE * len(pairs))], key=lambda row: len(pairs[row][1]))
    for row, other in zip(chosen, np.roll(chosen, 1), strict=True):
        noisy[row] = pairs[row][0], pairs[other][1]
    return noisy, np.array([one != other for one, other in zip(noisy, pairs, strict=True)])


def write(pairs: Pairs, prefix: Path, languages: Sequence[str]) -> list[str]:
    for side, language in enumerate(languages):
        Path(f"{prefix}.{language}").write_text("".join(pair[side] + "\n" for pair in pairs), encoding="utf-8")
    return [f"{prefix}.{language}" for language in languages]


def ours(pairs: Pairs, languages: Sequence[str]) -> tuple[np.ndarray, float]:
    """Return the scores and the seconds that they took, reading included."""
    with tempfile.TemporaryDirectory() as folder:
        source, target = write(pairs, Path(folder, "pairs"), languages)
        entry = Entry(source=source, target=target, source_lang=languages[0], target_lang=languages[1])
        start, corpus = time.perf_counter(), Corpus(entry, "train", Path(folder))
        return scores_of([corpus], Path(folder))[corpus].astype(float), time.perf_counter() - start


def theirs(pairs: Pairs, languages: Sequence[str], python: Path) -> tuple[np.ndarray, float]:
    """Return the scores of OpusFilter's WordAlignFilter, which are a cost for each pair and direction."""
    with tempfile.TemporaryDirectory() as folder:
        sides = zip(("src_tokenizer", "tgt_tokenizer"), languages, strict=True)
        aligning = {name: ["moses", language] for name, language in sides}
        step = {"inputs": write(pairs, Path(folder, "pairs"), languages), "output": "scores.jsonl"}
        steps = [{"type": "score", "parameters": step | {"filters": [{"WordAlignFilter": aligning}]}}]
        Path(folder, "steps.yaml").write_text(json.dumps({"common": {"chunksize": len(pairs)}, "steps": steps}))
        start = time.perf_counter()
        subprocess.run([python, python.with_name("opusfilter"), "steps.yaml"], cwd=folder, check=True)
        seconds, lines = time.perf_counter() - start, Path(folder, "scores.jsonl").read_text().splitlines()
        return np.array([json.loads(line)["WordAlignFilter"] for line in lines]), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("data", type=Path, help="holds the corpora's folders")
    parser.add_argument("--corpora", nargs="+", choices=CORPORA, default=list(CORPORA), help="which to measure")
    parser.add_argument("--opusfilter", type=Path, metavar="PYTHON")
    parser.add_argument("--seed", type=int, default=1, help="of the noise")
    parser.add_argument("--out", type=Path, help="keeps each noisy corpus, to train on")
    options = parser.parse_args()
    logging.disable(logging.INFO)
    print("| Corpus | Filter | Swapped removed | Others removed | Clean corpus removed | Pairs a second |")
    print("|---" * 6 + "|")
    for name in options.corpora:
        pairs, languages = read(options.data, *CORPORA[name]), CORPORA[name][1:]
        noisy, is_noise = swapped(pairs, options.seed)
        if options.out:
            write(noisy, options.out / name, languages)
        scores, seconds = ours(noisy, languages)
        rows = {"Polyhead": (scores < THRESHOLD, f"{(ours(pairs, languages)[0] < THRESHOLD).mean():.1%}", seconds)}
        if options.opusfilter and languages == ("en", "de"):
            costs, seconds = theirs(noisy, languages, options.opusfilter)
            # It has no threshold of its own, so it is told how many pairs to drop, and which way to join its costs.
            masks = (joined > np.quantile(joined, 1 - is_noise.mean()) for joined in (costs.max(1), costs.sum(1)))
            rows["OpusFilter"] = max(masks, key=lambda mask: int((mask & is_noise).sum())), "", seconds
        for label, (dropped, clean, seconds) in rows.items():
            shares = f"{dropped[is_noise].mean():.1%} | {dropped[~is_noise].mean():.1%}"
            print(f"| {name} | {label} | {shares} | {clean} | {len(pairs) / seconds:,.0f} |", flush=True)
    if "multi30k" in options.corpora:
        german, french = (read(options.data, "multi30k/train", "en", language) for language in ("de", "fr"))
        is_french = np.random.default_rng(options.seed).random(len(german)) < 0.1
        scores, _ = ours([(french if own else german)[row] for row, own in enumerate(is_french)], ("en", "de"))
        shares = f"{(scores[is_french] < THRESHOLD).mean():.1%} | {(scores[~is_french] < THRESHOLD).mean():.1%}"
        print(f"| multi30k, a tenth in French | Polyhead | {shares} | | |")


if __name__ == "__main__":
    main()
