"""A run takes torch's attention where that is clearly faster than ours, and keeps its choice when it resumes."""

import math
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.launch.config import load_config
from polyhead.train.kernels import PLAIN, attention_race, padded_attention
from polyhead.train.kernels.attention_race import Times
from polyhead.train.storage.checkpoint import TrainerState
from polyhead.train.trainer.attention_choice import choose_attention
from polyhead.train.trainer.setup import Setup

ALONE = SimpleNamespace(size=1, all_gather_object=lambda value: [value])


@pytest.mark.parametrize(
    ("by_rank", "wins"),
    [
        ([Times(0.010, 0.004, True)], True),
        ([Times(0.010, 0.009, False)], False),  # within the noise
        ([Times(0.0010, 0.0004, True)], False),  # a graph saves more
        ([Times(0.0010, 0.0004, False)], True),
        ([Times(0.002, 0.004, True), Times(0.020, 0.004, True)], True),  # one old GPU holds up all
        ([Times(0.010, 0.004, True), Times(0.0, math.inf, True)], False),  # one rank has no room for torch's
    ],
)
def test_the_slowest_rank_decides(by_rank, wins):
    assert attention_race.torch_wins(by_rank) == wins


def test_the_choice_is_timed_once_and_kept(toy, monkeypatch):
    config = load_config(toy)
    data, seconds, timed = Dataset.open(config.data), attention_race.seconds, []

    def chosen(state, ours):
        def with_given_time(attend, *arguments):
            timed.append(seconds(attend, *arguments))
            return 0.01 if attend is padded_attention.by_products else ours

        monkeypatch.setattr(attention_race, "seconds", with_given_time)
        setup = Setup(config, len(data.vocabulary), torch.device("cpu"))
        monkeypatch.setattr("polyhead.train.trainer.attention_choice._name", lambda _: "a GPU")
        setup.kernels, setup.use_graphs = replace(PLAIN), True  # as on a GPU
        choose_attention(setup, data, state, ALONE)
        return setup.kernels.attend, setup.use_graphs

    torchs, ours = (padded_attention.by_products, False), (PLAIN.attend, True)
    state = TrainerState()
    assert chosen(state, 0.1) == torchs and chosen(TrainerState(), 0.001) == ours
    assert len(timed) == 4 and all(0 < time < math.inf for time in timed)
    resumed = TrainerState.model_validate_json(state.model_dump_json()).model_copy(update={"step": 5})
    assert chosen(resumed, 0.001) == torchs and chosen(TrainerState(step=5), 0.1) == ours and len(timed) == 4
