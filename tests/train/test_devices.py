"""Choosing a device and a precision, with stand-ins for what torch reports of GPUs."""

import pytest
import torch

from polyhead.data_pipeline.errors import InputError
from polyhead.train.devices import find_device, training_device, training_dtype

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nCUDA kernel errors might be..."
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040). Please update your GPU driver."


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    for name in ("DS_ACCELERATOR", "SLURM_GPUS_ON_NODE", "SLURM_STEP_GPUS", "SLURM_JOB_GPUS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)


@pytest.mark.parametrize(
    ("env", "cuda", "cause"),
    [
        ({"SLURM_GPUS_ON_NODE": "8"}, None, "is a CPU build"),
        ({"SLURM_STEP_GPUS": "0"}, "13.0", "torch finds none"),
        ({"DS_ACCELERATOR": "cuda"}, None, "is a CPU build"),
        ({"SLURM_GPUS_ON_NODE": "8", "DS_ACCELERATOR": "cpu"}, None, None),
        ({"SLURM_GPUS_ON_NODE": "0", "CUDA_VISIBLE_DEVICES": "0"}, None, None),
    ],
)
def test_a_job_that_was_given_gpus_may_not_train_on_cpus(monkeypatch, env, cuda, cause):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    device, problem = training_device(0)
    assert device.type == "cpu" and (cause in problem and "DS_ACCELERATOR=cpu" in problem if cause else not problem)


@pytest.mark.parametrize(("error", "cause"), [(NO_KERNEL, "no kernel image"), (OLD_DRIVER, "too old")])
def test_a_gpu_that_this_build_cannot_use_is_one_message(monkeypatch, error, cause):
    def fail(*_, **__):
        raise RuntimeError(error)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", fail)
    _, problem = training_device(0)
    assert cause in problem and "TORCH_BUILD=cu126" in problem and "\n" not in problem
    with pytest.raises(InputError, match=cause):
        find_device(None)


@pytest.mark.parametrize(
    ("capability", "dtype"), [((6, 0), torch.float32), ((7, 0), torch.float16), ((8, 0), torch.bfloat16)]
)
def test_auto_precision_is_one_that_deepspeed_takes_on_that_gpu(monkeypatch, capability, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: capability >= (8, 0))
    assert training_dtype("auto", 1, torch.device("cuda")) == dtype
