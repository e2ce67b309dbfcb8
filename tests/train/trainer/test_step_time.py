"""The time of a step on several ranks, against cases that can be worked out by hand, and the advice on batch sizes."""

import json
from dataclasses import replace

import pytest

from polyhead.launch.cli import main
from polyhead.launch.config import load_config
from polyhead.train.config import ZeroConfig
from polyhead.train.trainer.step_time import Cluster, StepParts, step_seconds

PARTS = StepParts(
    passes=90, update=0, host=1, launches=0, graphs=False, micro_batches=1, weight_bytes=20, embedding_share=0.2
)
TWO_HOSTS = Cluster(ranks=2, ranks_per_node=1, bandwidth=1)  # a transfer sends half of the 20 bytes, in 10 seconds


@pytest.mark.parametrize(
    ("stage", "overlap", "waiting"),
    [(0, "auto", 20), (1, False, 20), (1, True, 2 * 0.2 * 10), (1, "auto", 4), (2, "auto", 10), (3, "auto", 0)],
)
def test_what_is_left_to_wait_for(stage, overlap, waiting):
    zero = ZeroConfig(stage=stage, offload=False, overlap=overlap)
    assert step_seconds(PARTS, TWO_HOSTS, zero) == pytest.approx((91 + waiting, waiting), abs=1e-3)
    assert step_seconds(PARTS, Cluster(ranks=1), zero) == (91, 0)


def test_graphs_are_planned_where_launching_kernels_costs_more_than_overlap_saves():
    zero, parts = ZeroConfig(stage=1, offload=False), replace(PARTS, graphs=True)
    assert step_seconds(replace(parts, launches=100), TWO_HOSTS, zero)[0] == pytest.approx(100 + 4 + 1, abs=1e-3)
    assert step_seconds(replace(parts, launches=200), TWO_HOSTS, zero)[0] == pytest.approx(90 + 20 + 1, abs=1e-3)


def test_plan_is_within_15_percent_of_the_step_that_was_measured_on_an_h100(capsys):
    assert main(["plan", "--json", "--device", "h100", "experiment=wmt14_en_de_big", "data.vocab_size=32000"]) == 0
    assert json.loads(capsys.readouterr().out)["step_seconds"] == pytest.approx(0.094, rel=0.15)


def test_a_batch_that_is_too_small_for_its_gpus_gets_advice(capsys):
    assert main(["plan", "--device", "h100", "--ranks", "16", "experiment=wmt14_en_de_big"]) == 0
    printed = capsys.readouterr()
    assert "only 1,562 tokens" in printed.err and "Use 3 GPUs" in printed.err and "batch_tokens=128000" in printed.err
    assert "10 GB/s between 2 nodes" in printed.out
    assert load_config(["experiment=wmt14_en_de_big"]).small_batch_warning(3) is None


def test_the_big_recipe_schedules_only_the_checkpoints_that_it_averages():
    def scheduled(*overrides):
        config = load_config(["experiment=wmt14_en_de_big", *overrides])
        return [step for step in range(100, 300_001, 100) if config.checkpoint_is_scheduled(step)]

    every = list(range(600, 300_001, 600))
    assert scheduled() == every[-20:]
    assert scheduled("checkpoint.only_near_end=false") == scheduled("train.max_minutes=600") == every
