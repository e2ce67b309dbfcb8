"""The GPU's path on two CPU ranks, against the plain path: graphs, Triton kernels, buckets and their start-up check."""

import json

import pytest
import torch
from fake_gpu import needs_triton
from jobs import started
from rehearsal import CASES, EXACT, RECIPES, rehearse
from safetensors.torch import load_file

pytestmark = [pytest.mark.slow, needs_triton]


@pytest.fixture(scope="module")
def cases(toy, tmp_path_factory):
    from polyhead.launch.config import load_config

    folder = tmp_path_factory.mktemp("rehearsal")
    configs = {name: load_config([*toy, *EXACT, *own]) for name, (own, _) in CASES.items()}
    with started([(folder, configs)] * 2, work=rehearse) as job:
        done = job.finish()
    assert done.statuses == [0, 0], done.stderr[-4000:]

    def read(name):
        change = torch.cat([each.flatten() for each in load_file(folder / f"{name}.safetensors").values()])
        return json.loads((folder / f"{name}.json").read_text()) | {"change": change}

    return {name: read(name) for name in CASES}


def error(case, reference):
    """Return how far the change in the weights is from the reference's, as a share of that."""
    return float((case["change"] - reference["change"]).norm() / reference["change"].norm())


@pytest.mark.parametrize("recipe", RECIPES)
def test_graphed_triton_passes_take_the_steps_of_the_plain_path(cases, recipe):
    graphed, plain = cases[f"graphed-{recipe}"], cases[f"plain-{recipe}"]
    tolerance = {"auto-bf16": 3e-2, "muon-fp16": 5e-3}.get(recipe, 1e-5)
    assert (graphed["method"], graphed["warnings"]) == ("CUDA graphs and reduce-scatter", [])
    assert graphed["losses"] == pytest.approx(plain["losses"], rel=tolerance / 5)
    assert graphed["norms"] == pytest.approx(plain["norms"], rel=tolerance)
    assert error(graphed, plain) < 10 * tolerance


def test_the_rehearsal_catches_an_attention_that_bakes_lengths_into_the_graph(cases):
    assert error(cases["baked"], cases["plain-adam"]) > 0.05


def test_the_shapes_of_all_ranks_are_captured_before_the_first_step(cases):
    assert [cases[f"graphed-{recipe}"]["late_captures"] for recipe in RECIPES] == [0] * len(RECIPES)


def test_after_a_failed_capture_the_stream_and_generator_are_restored_and_training_goes_on(cases):
    case = cases["uncaptured"]
    assert case["restored"] and len(case["warnings"]) == 1 and "a CUDA graph failed" in case["warnings"][0]
    assert error(case, cases["plain-adam"]) < 1e-4


def test_overlap_changes_no_bit_and_follows_deepspeeds_own_reduction(cases):
    assert [cases[name]["method"] for name in ("overlapped", "sequential")] == [
        "overlapped reduce-scatter",
        "reduce-scatter",
    ]
    assert torch.equal(cases["overlapped"]["change"], cases["sequential"]["change"])
    for name in ("overlapped", "nccl"):
        assert not cases[name]["warnings"] and error(cases[name], cases["plain-adam"]) < 1e-4


@pytest.mark.parametrize(
    ("name", "method", "warnings"), [("early", "reduce-scatter", 1), ("misreduced", "all-reduce", 2)]
)
def test_the_check_at_the_start_finds_a_fault_and_falls_back(cases, name, method, warnings):
    assert (cases[name]["method"], len(cases[name]["warnings"])) == (method, warnings)
    assert error(cases[name], cases["plain-adam"]) < 1e-4


def test_the_faster_of_graphs_and_overlap_is_taken_and_a_resumed_run_keeps_the_choice(cases):
    assert cases["graphs win"]["method"] == "CUDA graphs and reduce-scatter"
    assert cases["overlap wins"]["method"] == cases["resumed"]["method"] == "overlapped reduce-scatter"
