"""A short form of `simulate_order.py`: 1,024 ranks on a billion pairs."""

import pytest
from simulate_order import memory_of_a_rank, simulate

from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.launch.cli import main
from polyhead.launch.config import load_config


def test_1024_ranks_share_a_billion_pairs_evenly_in_constant_memory(toy, tmp_path):
    settings = [
        *toy,
        f"data.dir={tmp_path}",
        "data.train=generated",
        "data.pack_tokens=1024",
        "train.batch_tokens=9999",
    ]
    assert main(["prepare", *settings]) == 0
    data = Dataset.open(load_config(settings).data)
    order, read, loads = simulate(data, 10**9, 12_000, 3)
    assert len(set(read)) == len(read) and 0.99 * order.packs < max(read) < order.packs
    assert loads.sum(0).max() < 1.02 * loads.sum(0).mean()
    assert memory_of_a_rank(data, 10**9, 3584) == pytest.approx(memory_of_a_rank(data, 10**7, 3584), rel=0.25)
