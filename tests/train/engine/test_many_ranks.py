"""What one rank of a large job does in a step and in a save, seen through torch's fake process group."""

import json
import os
import subprocess
import sys

import pytest
from fake_ranks import observe
from jobs import started
from support import ON_CPU

pytestmark = pytest.mark.slow

MODEL = ["model.width=64", "model.ffn_width=128", "model.heads=2", "model.encoder_layers=3", "model.decoder_layers=3"]
AS_ON_A_GPU = ["train.kernels=plain"]  # the kernels for CPUs read values, which costs nothing there
RECIPES = {
    "adam-bf16": ["experiment=plain", "precision=bf16", "model.output_bias=true"],
    "adam-fp16": ["experiment=plain", "precision=fp16", "model.output_bias=true"],
    "muon-bf16": ["experiment=plain", "precision=bf16", "optim.kind=muon"],
    "auto-bf16": ["experiment=auto", "precision=bf16"],
}
SIZES = {16: 6, 1024: 4}  # the ranks, and the buckets that this model has on them


@pytest.fixture(scope="module")
def seen():
    from polyhead.launch.config import load_config

    configs = {name: load_config([*own, *MODEL, *AS_ON_A_GPU, "data.train=unread"]) for name, own in RECIPES.items()}
    found = {}
    for size in SIZES:
        with started([(size, configs)], work=observe) as job:
            done = job.finish()
        assert done.statuses == [0], done.stderr[-4000:]
        found[size] = json.loads(done.stdout)
    return found


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("size", SIZES)
def test_a_step_sends_the_weights_size_twice_in_a_few_collectives(seen, size, recipe):
    step, buckets = seen[size][recipe], SIZES[size]
    for collective in ("reduce_scatter_base", "allgather_base"):
        assert step["calls"][collective] == buckets
        padding = buckets * 2 * size + 64  # ZeRO rounds a bucket up to two elements for each rank
        assert step["parameters"] <= step["elements"][collective] <= step["parameters"] + padding
    # Beside those, there are single numbers: the norm, and in fp16 whether it overflowed.
    assert step["calls"]["allreduce"] == step["elements"]["allreduce"] == 1 + recipe.endswith("fp16")
    assert step["calls"].get("alltoall_base", 0) == (0 if recipe.startswith("adam") else 2 * (buckets - 1))
    assert step["elements"].get("alltoall_base", 0) <= 2 * step["parameters"] / 4  # Muon moves a rank's own matrices
    assert set(step["calls"]) <= {
        *("reduce_scatter_base", "allgather_base", "allreduce", "alltoall_base", "local_scalar_dense")
    }


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("size", SIZES)
def test_the_host_reads_no_value_in_bf16_and_one_in_fp16(seen, size, recipe):
    assert seen[size][recipe]["calls"].get("local_scalar_dense", 0) == recipe.endswith("fp16")


@pytest.mark.parametrize("size", SIZES)
def test_every_weight_and_gradient_starts_on_16_bytes(seen, size):
    assert [step["misaligned"] for step in seen[size].values()] == [0] * len(RECIPES)


@pytest.mark.parametrize("size", SIZES)
def test_a_save_gathers_each_bucket_once_for_the_weights_and_each_moment(seen, size):
    for step in seen[size].values():
        assert {name: count for name, count in step["save"].items() if "scalar" not in name} == {
            "allgather_base": 3 * SIZES[size]
        }


def test_importing_the_engine_does_not_probe_deepspeeds_ops():
    program = (
        "import deepspeed.ops as ops; ops._probe_compatible_ops; ops._probe_compatible_ops = None\n"
        "import polyhead.train.engine.engine"
    )
    subprocess.run([sys.executable, "-c", program], env=os.environ | ON_CPU, check=True)
