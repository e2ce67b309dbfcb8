"""`precision=auto` on a CPU: bf16 for a wide model where all ranks have the instructions, and never part-way."""

from types import SimpleNamespace

import pytest
import torch

from polyhead.launch.config import load_config
from polyhead.train.storage.checkpoint import TrainerState
from polyhead.train.trainer import setup


@pytest.fixture
def settle(toy, monkeypatch):
    def settled(state, *overrides, here=True, elsewhere=True, device="cpu"):
        monkeypatch.setattr(setup, "cpu_has_bf16", lambda: here)
        ranks = SimpleNamespace(all_gather_object=lambda mine: [mine, elsewhere])
        config = load_config([*toy, "model.width=512", "precision=auto", *overrides])
        return setup.with_cpu_precision(config, torch.device(device), state, ranks).precision

    return settled


@pytest.mark.parametrize(
    ("overrides", "hosts", "expected"),
    [
        ([], {}, "bf16"),
        (["model.width=256"], {}, "auto"),
        (["precision=fp32"], {}, "fp32"),
        ([], {"here": False}, "auto"),
        ([], {"elsewhere": False}, "auto"),
        ([], {"device": "cuda"}, "auto"),
    ],
)
def test_a_new_run_takes_bf16_only_where_it_wins(settle, overrides, hosts, expected):
    assert settle(TrainerState(), *overrides, **hosts) == expected


def test_a_run_that_began_in_fp32_stays_in_it(settle):
    assert settle(TrainerState(step=10)) == "auto"


def test_a_run_in_bf16_leaves_it_only_while_its_host_lacks_the_instructions(settle):
    assert settle(state := TrainerState()) == "bf16"
    state.step = 10
    assert [settle(state, here=here) for here in (True, False, True)] == ["bf16", "auto", "bf16"]
