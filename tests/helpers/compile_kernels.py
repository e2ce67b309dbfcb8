"""Compile the Triton kernels for GPUs that are not here, and print a line of JSON for each. Run it as a program.

A pass of Transformer-big runs on tensors without data, under a stand-in for Triton's driver. Triton's own launcher thus
derives each signature, with the alignments, constants and options of a real launch.
"""

import json
import re
import sys
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import torch
from fake_gpu import TRITON

from polyhead.data_pipeline.examples import Examples
from polyhead.launch.config import load_config
from polyhead.train.kernels import PLAIN, selection
from polyhead.train.tasks.translation import TranslationTask

META = torch.device("meta")


def compiled_by(work, capability):
    """Return the kernels that `work` would launch on a GPU of this compute capability, by their hashes."""
    from triton.backends.compiler import GPUTarget
    from triton.runtime import JITFunction, driver

    driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: capability,  # Triton keeps each device's kernels apart.
            get_current_stream=lambda _: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
        )
    )
    found, run = {}, JITFunction.run

    def only_compile(function, *arguments, **options):
        kernel = run(function, *arguments, **options | {"warmup": True})
        found[kernel.hash] = f"{function.module.rpartition('.')[2]}.{function.__name__}", kernel

    with patch.object(JITFunction, "run", only_compile):
        work()
    return found


def main(capabilities):
    sys.path.append(str(TRITON))
    config = load_config(["experiment=wmt14_en_de_big", "data.train=unused"])
    m, vocab_size = config.model.model_copy(update={"encoder_layers": 1, "decoder_layers": 1}), config.data.vocab_size
    kernels = replace(PLAIN, **{name: selection._import(file, name) for name, file in selection._GPU_MODULES.items()})
    shapes = selection.Shapes.of(m, vocab_size)
    task = TranslationTask(m, vocab_size)
    batch = task.collate(Examples.of(source=[[5] * 27, [5] * 70], target=[[5] * 30, [5] * 61])).to(META)
    for capability in capabilities:
        dtype = torch.bfloat16 if capability >= 80 else torch.float16

        def train(dtype=dtype):
            with META:
                model = task.build(kernels, recompute=False).to(dtype)
            model(batch, config.train.label_smoothing)[0].backward()

        def self_check(dtype=dtype):
            def draw(*shape):
                return torch.empty(shape, dtype=dtype, device=META)

            for name in selection._GPU_MODULES:
                for inputs, call, p in selection._cases(name, draw, shapes, META):
                    out = call(getattr(kernels, name), *(x.detach().requires_grad_() for x in inputs), p=p)
                    out.backward(torch.empty_like(out))

        trained, checked = compiled_by(train, capability), compiled_by(self_check, capability)
        for key, (name, kernel) in trained.items():
            facts = {
                "capability": capability,
                "name": name,
                "types": sorted(set(kernel.src.signature.values())),
                "binary_bytes": len(kernel.asm["cubin"]),
                "shared_bytes": kernel.metadata.shared,
                "tensor_cores": len(re.findall(r"\b(?:mma\.sync|wgmma\.mma_async|tcgen05\.mma)\b", kernel.asm["ptx"])),
                "self_checked": key in checked,
            }
            print(json.dumps(facts), flush=True)


if __name__ == "__main__":
    main(map(int, sys.argv[1:]))
