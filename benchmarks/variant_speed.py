"""Measure what two variants are for: decoding long outputs with average attention, and long inputs with a window.

The weights are random, which changes neither. Contenders take turns, and each figure is the median.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch.profiler import ProfilerActivity, profile

from polyhead.data_pipeline.batch import Layout
from polyhead.data_pipeline.vocab import BOS, EOS
from polyhead.launch.config import load_config
from polyhead.train.devices import tune_host
from polyhead.train.models.seq2seq import Seq2Seq
from polyhead.train.search import Goal, LengthPenalty, Symbols
from polyhead.train.search.beam import beam_search
from polyhead.train.search.constraints import Constraints

VOCABULARY, SOURCE_LENGTH, OUTPUT_LENGTH = 4000, 32, 256


def build(size: str, *overrides: str) -> Seq2Seq:
    return Seq2Seq(load_config(["experiment=plain", f"model={size}", *overrides]).model, VOCABULARY)


def seconds(contenders: Mapping[str, Callable[[], object]], turns: int) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(turns):
        for name, work in contenders.items():
            start = time.perf_counter()
            work()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(own) for name, own in times.items()}


@torch.inference_mode()
def decode(model: Seq2Seq, sentences: int, beam: int) -> None:
    sources = torch.randint(4, VOCABULARY, (sentences, SOURCE_LENGTH)).tolist()
    rules = Constraints(Symbols(BOS, EOS, ()), [Goal(OUTPUT_LENGTH, OUTPUT_LENGTH)] * sentences)
    beam_search(model.start(sources), rules, LengthPenalty("gnmt", 0.6), beam)


def encode(model: Seq2Seq, length: int) -> None:
    """Forward and backward through the encoder."""
    model.encode(torch.randint(4, VOCABULARY, (length,)), Layout.of([length])).square().sum().backward()


def peak_bytes(work: Callable[[], object]) -> int:
    """Of the tensors that it allocates."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        work()
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes = torch.tensor([event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())])
    return int(changes.cumsum(0).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="tiny")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--only", choices=["average", "window"])
    options = parser.parse_args()
    tune_host(torch.device("cpu"), 1)
    if options.only != "window":
        average = "variant=average_attention"
        choices = {"plain": [], "average": [average], "no ffn": [average, "model.variants.average_attention.ffn=false"]}
        models = {name: build(options.model, *overrides).eval() for name, overrides in choices.items()}
        for sentences, beam in ((1, 1), (16, 1), (16, 4)):
            found = seconds({n: partial(decode, m, sentences, beam) for n, m in models.items()}, options.turns)
            speeds = (f"{name} {sentences * OUTPUT_LENGTH / taken:,.0f}" for name, taken in found.items())
            print(f"{sentences} sentences, beam {beam}, tokens a second:", ", ".join(speeds), flush=True)
    if options.only != "average":
        for name in ("windowed", "none"):
            model = build(options.model, f"variant={name}")
            passes = {f"{length:,}": partial(encode, model, length) for length in (1024, 8192)}
            passes["1,024"]()  # the gradients now exist
            memory = [peak_bytes(work) / 1e6 for work in passes.values()]
            times = list(seconds(passes, 3 * options.turns if name == "windowed" else 1).values())
            for (short, long), unit in ((times, "s"), (memory, "MB")):
                print(f"{name}: {short:,.3f} {unit} at 1,024 tokens, {long:,.3f} at 8,192: {long / short:.1f} times")


if __name__ == "__main__":
    main()
