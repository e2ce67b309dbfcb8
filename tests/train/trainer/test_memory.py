"""The memory formula, and the micro-batch that is chosen from it."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.config import load_config
from polyhead.train.kernels import PORTABLE
from polyhead.train.trainer import micro_batch
from polyhead.train.trainer.setup import Setup


def setup_of(*overrides):
    return Setup(load_config(["experiment=plain", *overrides]), 500, torch.device("cpu"))


@pytest.mark.parametrize("length", [12, 200])
@pytest.mark.parametrize("more", [[], ["model.norm=pre", "model.attention_dropout=0.1"]])
@pytest.mark.parametrize("portable", [True, False])
def test_the_formula_covers_what_a_pass_stores(length, more, portable):
    setup = setup_of("model=tiny", *more)
    setup.kernels = PORTABLE if portable else setup.kernels
    model, stored = setup.build(), {}
    weights = {parameter.data_ptr() for parameter in model.parameters()}

    def note(tensor):
        stored[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(setup.task.synthetic(1200 // length, length, length), 0.1)
    measured = sum(size for pointer, size in stored.items() if pointer not in weights)
    assert measured <= (estimated := setup.activation_bytes(1200, length))
    assert estimated <= 1.2 * measured or not portable  # The C kernels store no attention weights.


@given(st.integers(1, 300), st.integers(0, 10**6), st.integers(0, 10**6))
def test_the_search_finds_nearly_the_largest_size_that_fits(low, span, limit):
    found = micro_batch.largest(lambda size: size <= limit, low, low + span)
    best = min(limit, low + span)
    assert found is None if limit < low else 0.95 * best - 1 <= found <= best


def test_less_memory_gives_a_smaller_micro_batch_and_too_little_a_message(monkeypatch):
    def find(free):
        monkeypatch.setattr(micro_batch, "available_host_memory", lambda: free)
        return micro_batch.find(setup, 100, 25_000, 1, 1)

    setup = setup_of("model=base")
    assert find(1e12) == 25_000
    assert 100 < find(3e9) < find(6e9) < 25_000
    assert setup.state_bytes(1, 1)[0] + setup.activation_bytes(find(3e9), 100) < 3e9
    with pytest.raises(InputError, match="does not fit"):
        find(0.5e9)
