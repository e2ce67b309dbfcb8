"""Time `polyhead prepare` against SentencePiece alone, on a corpus that is grown from real news.

    python benchmarks/prepare_speed.py NEWS_PREFIX WORK_FOLDER [--pairs 450000 4500000] [KEY=VALUE ...]

SentencePiece learns from a sample that is ready in a file, of the size and with the options that `prepare` uses.
It then encodes batches on all cores, into arrays, and its ids are thrown away.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path

import sentencepiece

from polyhead.data_pipeline.kinds.pairs import PairData
from polyhead.data_pipeline.readers.corpus import Corpus
from polyhead.data_pipeline.vocab.sentence_pieces import OPTIONS, cores
from polyhead.launch.config import load_config

_BATCH = 50_000  # lines


def grow(seed: list[tuple[str, str]], pairs: int, prefix: Path) -> None:
    """Each pair is the start of one real pair and the end of another. A fifth get a made-up name on both sides.

    So few pairs repeat, lengths stay those of news, and the number of words goes on growing as in real text.
    """
    rng = random.Random(0)
    words = [(source.split(), target.split()) for source, target in seed]
    names = sorted({word for source, _ in words for word in source if word.istitle() and word.isalpha()})
    with open(f"{prefix}.en", "w") as sources, open(f"{prefix}.de", "w") as targets:
        for _ in range(pairs):
            first, second, share = rng.choice(words), rng.choice(words), rng.random()
            name = [rng.choice(names)[:4] + rng.choice(names)[-4:].lower()] if rng.random() < 0.2 else []
            for file, start, end in zip((sources, targets), first, second, strict=True):
                file.write(" ".join(start[: round(share * len(start))] + name + end[round(share * len(end)) :]) + "\n")


def sentencepiece_alone(config: PairData, prefix: Path) -> dict[str, float]:
    sample = prefix.with_name("sample")
    with sample.open("wb") as file:
        for lang in ("en", "de"):
            with open(f"{prefix}.{lang}", "rb") as side:
                file.writelines(islice(side, config.vocab_sample))
    start = time.perf_counter()
    options = {"vocab_size": config.vocab_size, "model_type": config.vocab_kind, "num_threads": cores(), **OPTIONS}
    sentencepiece.SentencePieceTrainer.train(input=str(sample), model_prefix=str(sample), **options)
    learnt = time.perf_counter()
    processor = sentencepiece.SentencePieceProcessor(f"{sample}.model", num_threads=cores())
    for lang in ("en", "de"):
        with open(f"{prefix}.{lang}", "rb") as side:
            while lines := list(map(bytes.strip, islice(side, _BATCH))):
                processor.encode(lines, return_type="numpy")
    return {"learn_seconds": learnt - start, "encode_seconds": time.perf_counter() - learnt}


def prepare(overrides: list[str]) -> dict[str, float]:
    """The whole command, from the start of Python. It is one process, whose main thread does all serial work."""
    code = "import sys, time; from polyhead.launch.cli import main; status = main(); "
    code += "print(open('/proc/self/status').read(), time.thread_time(), time.process_time())"
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", f"{code}; sys.exit(status)", "prepare", *overrides], stdout=subprocess.PIPE, check=True
    )
    seconds = time.perf_counter() - start
    main_thread, all_threads = map(float, done.stdout.split()[-2:])
    peak = int(done.stdout.split(b"VmHWM:")[1].split()[0]) * 1024 / 1e9
    return {"prepare_seconds": seconds, "peak_gb": peak, "one_core_percent": 100 * main_thread / all_threads}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("news", help="an En-De corpus")
    parser.add_argument("work", type=Path, help="a folder with room for some 3 GB")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="on top of experiment=wmt14_en_de_base")
    parser.add_argument("--pairs", type=int, nargs="+", default=[450_000, 4_500_000])
    options = parser.parse_intermixed_args()
    options.work.mkdir(parents=True, exist_ok=True)
    news = load_config([f"data.train={options.news}"]).data
    for pairs in options.pairs:
        prefix, shards = options.work / str(pairs), options.work / "shards"
        if not os.path.exists(f"{prefix}.done"):
            grow(list(Corpus(news.corpora("train")[0], "train", news.cache)), pairs, prefix)
            Path(f"{prefix}.done").touch()
        overrides = ["experiment=wmt14_en_de_base", f"data.train={prefix}", f"data.dir={shards}", *options.overrides]
        shutil.rmtree(shards, ignore_errors=True)
        os.sync()
        data = load_config(overrides).data
        assert isinstance(data, PairData)
        figures = prepare(overrides) | sentencepiece_alone(data, prefix)
        figures["ratio"] = figures["prepare_seconds"] / (figures["learn_seconds"] + figures["encode_seconds"])
        kept = json.loads((shards / "manifest.json").read_bytes())["splits"]["train"]["pairs"]
        rounded = {name: round(value, 2) for name, value in figures.items()}
        print(json.dumps({"pairs": pairs, "kept": kept, "cores": cores(), **rounded}), flush=True)


if __name__ == "__main__":
    main()
