"""Stand-ins that let a CPU run the GPU's path: CUDA graphs as repeated calls, and Triton in its interpreter.

They show what a capture wrongly bakes in and whether the kernels compute the right numbers. They cannot show faults of
streams, illegal calls during a capture, or NCCL.
"""

import os
import sys
from collections import defaultdict
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import MagicMock, patch

import pytest

TRITON = Path(sys.prefix) / "triton"  # where `make test` puts it beside a CPU build of torch
needs_triton = pytest.mark.skipif(
    not (find_spec("triton") or (TRITON / "triton").exists()), reason="Triton is missing; `make test` installs it"
)


def interpreted_kernels():
    """Return the GPU's kernels, run by Triton's interpreter. Call it in a process of its own."""
    os.environ["TRITON_INTERPRET"] = "1"
    sys.path.append(str(TRITON))
    import numpy as np
    import triton.language as tl
    from triton.runtime import interpreter

    from polyhead.train.kernels import PLAIN, selection

    def widened(handle):
        """The interpreter keeps bf16 as its bits, and would multiply those as integers."""
        if handle.dtype.scalar != tl.bfloat16:
            return handle
        return interpreter.TensorHandle((handle.data.astype(np.uint32) << 16).view(np.float32), tl.float32)

    dot = interpreter.InterpreterBuilder.create_dot
    interpreter.InterpreterBuilder.create_dot = lambda self, a, b, *rest: dot(self, widened(a), widened(b), *rest)
    modules = {name: import_module(f"polyhead.train.kernels.{file}") for name, file in selection._GPU_MODULES.items()}
    return replace(PLAIN, **{name: getattr(module, name) for name, module in modules.items()})


class Graph:
    """A replay runs the captured pass again on the batch that it was captured with.

    Like a real graph, it sees only what was copied into that batch's tensors, and none of a new batch's host values.
    """

    capturing = None
    captured = 0

    def replay(self):
        self.work()


@contextmanager
def fake_graphs(fail=False):
    """Replace torch's graph API. With `fail`, a capture ends as an illegal one does. Yields the fake `torch.cuda`."""
    import torch

    from polyhead.train.engine import cuda_graphs

    forward_backward = cuda_graphs.GraphedPasses._forward_backward

    @contextmanager
    def capture(graph, *_, **__):
        Graph.capturing, Graph.captured = graph, Graph.captured + 1
        yield
        Graph.capturing = None
        if fail:
            raise RuntimeError("CUDA error: operation failed due to a previous error during capture")

    def recorded(passes, batch):
        if Graph.capturing is None:
            forward_backward(passes, batch)
        else:
            Graph.capturing.work = lambda: forward_backward(passes, batch)

    cuda = MagicMock(CUDAGraph=Graph, graph=capture, stream=nullcontext, default_generators=defaultdict(MagicMock))
    ours = MagicMock(wraps=torch, cuda=cuda, random=MagicMock(fork_rng=lambda _: torch.random.fork_rng([])))
    with ExitStack() as patches:
        patches.enter_context(patch.object(cuda_graphs, "torch", ours))
        patches.enter_context(patch.object(cuda_graphs.GraphedPasses, "_forward_backward", recorded))
        # The interpreter runs one program at a time, so batches get less padding than on a GPU.
        patches.enter_context(patch.multiple(cuda_graphs, _FILLERS=2, rounded=lambda tokens: -(-tokens // 16) * 16))
        yield cuda
