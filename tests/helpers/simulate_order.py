"""The real data order and loader on 1,024 ranks and a billion pairs: `python tests/simulate_order.py SHARDS`.

The corpus is simulated by repeating the packs of a small prepared one, whose sentence lengths it therefore has.
"""

import argparse
import random
import tracemalloc
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.data_pipeline.loading.loader import Loader, packs_in_step
from polyhead.data_pipeline.loading.order import Order, mix

RANKS = 1024


@dataclass
class Repeated:
    packs: list
    read: list

    def __getitem__(self, number):
        self.read.append(number)
        return self.packs[mix(number) % len(self.packs)]


def simulate(data, pairs, tokens_a_rank, steps):
    """The packs in an epoch, those read in some consecutive steps, and each rank's tokens as [steps, ranks]."""
    split, packs = data.manifest.splits["train"], Repeated(list(data.splits["train"]), [])
    order = Order(round(pairs * split.packs / split.pairs), seed=1)
    step_packs = packs_in_step(split, tokens_a_rank * RANKS)
    first = random.Random(0).randrange(order.packs // step_packs - steps)
    loads, read = np.zeros((steps, RANKS)), []
    for step in range(steps):
        whole = 0
        for rank in range(RANKS):
            share = Loader(packs, order, step_packs, 0, None, rank, RANKS).share((first + step) * step_packs)
            loads[step, rank] = len(share["source"].tokens) + len(share["target"].tokens)
            whole += len(share)
        # Neighbours both read the pack on their border, and must take each of its pairs once.
        numbers = [number for i, number in enumerate(packs.read) if i == 0 or packs.read[i - 1] != number]
        assert whole == sum(len(packs.packs[mix(number) % len(packs.packs)]) for number in numbers)
        read += numbers
        packs.read.clear()
    assert len(set(read)) == len(read) == steps * step_packs and max(read) < order.packs
    return order, read, loads


def memory_of_a_rank(data, pairs, tokens_a_rank):
    """The peak while it reads its shares of the last steps of an epoch."""
    split, packs = data.manifest.splits["train"], Repeated(list(data.splits["train"]), [])
    step_packs = packs_in_step(split, tokens_a_rank * RANKS)
    tracemalloc.start()
    order = Order(round(pairs * split.packs / split.pairs), seed=1)
    for step in range(10):
        Loader(packs, order, step_packs, 0, None, 7, RANKS).share(order.packs - step * step_packs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shards", type=Path)
    data = Dataset(parser.parse_args().shards)
    for tokens, steps in ((3584, 20), (25_000, 10)):
        order, read, loads = simulate(data, 10**9, tokens, steps)
        print(f"{tokens:,} tokens a rank: {len(read):,} packs of {order.packs:,} in {steps} steps, each once")
        print(f"  busiest rank over the mean: {(loads.max(1) / loads.mean(1)).mean() - 1:.1%} in a step, ", end="")
        print(f"{loads.sum(0).max() / loads.sum(0).mean() - 1:.1%} over all")
        print("  bytes a rank:", {f"{n:.0e} pairs": memory_of_a_rank(data, n, tokens) for n in (10**7, 10**9)})
