"""Measure training speed and peak memory of Polyhead, a plain loop, Eole, Sockeye and Marian, in interleaved turns.

All get the same model, vocabulary, pairs, batch size, dropout and precision. docs/performance.md has the method.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
import turns
from contenders.install import interpreter
from turns import Turn

from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.data_pipeline.prepare.preparation import Preparation
from polyhead.launch.config import load_config
from polyhead.train.config import Config
from polyhead.train.devices import synchronize
from polyhead.train.kernels.cpu import library, linear
from polyhead.train.models.cost import Cost

CONTENDERS = ["polyhead", "plain", "eole", "sockeye", "marian", "eole+allocator", "sockeye+allocator"]
_ON_REQUEST = ["polyhead+bf16", "plain+allocator", "marian+allocator"]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("corpus", help="the prefix of two aligned files, PREFIX.en and PREFIX.de")
    parser.add_argument("--model", default="small", choices=["tiny", "small", "base", "big"], help="size")
    parser.add_argument("--contenders", nargs="+", default=CONTENDERS, choices=[*CONTENDERS, *_ON_REQUEST])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu", choices=["cpu", "cuda"])
    parser.add_argument("--vocab-size", type=int, default=8000, help="pieces")
    parser.add_argument("--batch-tokens", type=int, default=4096, help="target tokens a step")
    parser.add_argument("--dropout", type=float, default=0.1, help="on sub-layers' outputs and embeddings")
    parser.add_argument("--inner-dropout", type=float, default=0.1, help="in attention and the FFN; the paper has 0")
    parser.add_argument("--turns", type=int, default=3, help="for each contender")
    parser.add_argument("--warmup-steps", type=int, help="untimed (default: 1 on a CPU, 60 on a GPU)")
    parser.add_argument("--steps", type=int, help="timed (default: 8 on a CPU, 60 on a GPU)")
    parser.add_argument("--peers", type=Path, default=turns.HERE.parent / ".peers", help="where they are installed")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="more overrides for Polyhead")
    options = parser.parse_args()
    gpu = options.device == "cuda"
    options.warmup_steps = options.warmup_steps or (60 if gpu else 1)
    options.steps = options.steps or (60 if gpu else 8)
    if gpu:
        options.contenders = [name for name in options.contenders if not name.startswith("marian")]  # CPUs only
    if gpu and (options.warmup_steps % 10 or options.steps % 10):
        parser.error("on a GPU, steps are counted in tens")
    return options


def overrides_for(options: argparse.Namespace, folder: Path) -> list[str]:
    return [
        *("experiment=plain", f"model={options.model}", f"data.train={Path(options.corpus).resolve()}"),
        *(f"data.dir={folder / 'shards'}", f"data.vocab_size={options.vocab_size}"),
        *(f"train.batch_tokens={options.batch_tokens}", f"model.dropout={options.dropout}"),
        *(f"model.{kind}_dropout={options.inner_dropout}" for kind in ("attention", "activation")),
        f"precision={'bf16' if options.device == 'cuda' else 'fp32'}",
        *options.set,
    ]


def write_pieces(data: Dataset, folder: Path) -> tuple[dict[str, str], list[str]]:
    """Write Polyhead's own training pairs as pieces for the others. Returns the files, and the pieces."""
    # The peers split at any white space, which a piece may hold.
    pieces = [piece if piece.split() == [piece] else f"<{n}>" for n, piece in enumerate(data.vocabulary.pieces())]
    examples = Examples.join(list(data.splits["train"]))
    shuffled = examples.take(torch.randperm(len(examples), generator=torch.Generator().manual_seed(0)).numpy())
    for side in ("source", "target"):
        lines = (" ".join(pieces[token] for token in ids[:-1]) + "\n" for ids in shuffled[side].tolist())
        (folder / side).write_text("".join(lines), encoding="utf-8")
    (folder / "vocab").write_text("".join(piece + "\n" for piece in pieces[4:]), encoding="utf-8")
    return {name: str(folder / name) for name in ("source", "target", "vocab")}, pieces


def make_job(options: argparse.Namespace, config: Config, folder: Path) -> tuple[dict[str, Any], float]:
    """Also returns the FLOPs of a target token."""
    Preparation(config.data).run()
    data = Dataset(Path(config.data.dir))
    files, pieces = write_pieces(data, folder)
    examples = Examples.join(list(data.splits["train"]))
    job = {
        **files,
        **config.model.model_dump(include={"width", "ffn_width", "heads", "dropout"}),
        **{
            name: getattr(options, name)
            for name in ("inner_dropout", "batch_tokens", "device", "warmup_steps", "steps")
        },
        "layers": config.model.encoder_layers,
        "label_smoothing": config.train.label_smoothing,
        "precision": config.precision,
        "workdir": str(folder),
    }
    source, target = examples["source"].lengths, examples["target"].lengths
    print(f"{len(examples):,} pairs of {source.mean():.1f} and {target.mean():.1f} tokens; {len(pieces):,} pieces")
    return job, Cost(config.model, len(pieces)).flops(source, target) / target.sum()


def sustained_rate(device: torch.device) -> float:
    """FLOP/s of large matrix products over two seconds: a mean, like the speeds that it is set against."""
    size, dtype = (8192, torch.bfloat16) if device.type == "cuda" else (2048, torch.float32)
    a = torch.randn(1, size, size, device=device, dtype=dtype)
    multiply = linear.products if device.type == "cpu" and library.is_available() else torch.bmm
    products = 0
    multiply(a, a)
    synchronize(device)
    start = time.perf_counter()
    while time.perf_counter() - start < 2:
        multiply(a, a)
        synchronize(device)
        products += 1
    return 2 * size**3 * products / (time.perf_counter() - start)


def take_turn(contender: str, job: dict[str, Any], overrides: list[str], peers: Path) -> Turn:
    name, _, tuned = contender.partition("+")
    env = dict(turns.ALLOCATOR) if tuned else {}
    if name == "polyhead":
        return turns.polyhead(job, [*overrides, f"precision={tuned}"] if tuned else overrides)
    python, needed = (Path(sys.executable), {}) if name == "plain" else interpreter(name, peers)
    return turns.driver(name, job, python, env | needed)


def print_table(results: dict[str, list[Turn]], rates: list[float], flops_per_token: float) -> None:
    rate = statistics.median(rates)
    speeds = {name: statistics.median(turn.tokens_per_s for turn in taken) for name, taken in results.items()}
    print(f"matrix products: {rate / 1e9:,.0f} GFLOP/s ({min(rates) / 1e9:,.0f} to {max(rates) / 1e9:,.0f})\n")
    print("| | Target tokens/s, median | Range | Polyhead's speed over it | Share of product rate | Peak memory |")
    print("|---|---|---|---|---|---|")
    for name, taken in results.items():
        low, high = (pick(turn.tokens_per_s for turn in taken) for pick in (min, max))
        ratio = f"{speeds['polyhead'] / speeds[name]:.2f}×" if "polyhead" in speeds else ""
        print(
            f"| {name} | {speeds[name]:,.0f} | {low:,.0f} to {high:,.0f} | {ratio} | "
            f"{speeds[name] * flops_per_token / rate:.0%} | {max(turn.memory for turn in taken) / 1e9:.2f} GB |"
        )
    if "polyhead" in results:
        print(f"\nPolyhead waited for data at most {max(t.data_wait or 0 for t in results['polyhead']):.2%} of a turn")


def main() -> None:
    options = parse()
    device = torch.device(options.device)
    results: dict[str, list[Turn]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        overrides = overrides_for(options, Path(scratch))
        job, flops_per_token = make_job(options, load_config(overrides), Path(scratch))
        rates = [sustained_rate(device)]
        for turn in range(1, options.turns + 1):
            for name in options.contenders:
                results[name].append(take_turn(name, {**job, "seed": turn}, overrides, options.peers))
                rates.append(sustained_rate(device))
                print(f"turn {turn}: {name} {results[name][-1]}; {rates[-1] / 1e9:,.0f} GFLOP/s", file=sys.stderr)
    print_table(results, rates, flops_per_token)


if __name__ == "__main__":
    main()
