"""A micro-batch's forward and backward pass as one CUDA graph, so that the GPU never waits for Python's launches.

A graph has fixed shapes. Batches are filled up to one of a few token counts with sequences that take no loss.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polyhead.data_pipeline.batch import IGNORE, Batch, Layout
from polyhead.train.nn.positions import table_length

_FILLERS = 16  # sequences that share the filling, so that none is long


def rounded(tokens: int) -> int:
    """At most 3% more, or 256 tokens. It depends on nothing else, so a resumed run repeats the same shapes."""
    grain = max(256, 1 << max(0, tokens.bit_length() - 6))
    return -(-tokens // grain) * grain


def fill(batch: Batch) -> Batch:
    filled = {}
    for layout in dict.fromkeys(batch.layouts.values()):
        sequences, tokens = len(layout.lengths), len(layout.positions)
        extra = np.zeros((1 << (sequences + _FILLERS - 1).bit_length()) - sequences, np.int64)
        extra[:_FILLERS] = (rounded(tokens) - tokens + np.arange(_FILLERS)) // _FILLERS
        filled[layout] = Layout.of(np.concatenate([layout.lengths, extra]))
    tensors = {
        name: F.pad(tensor, (0, rounded(len(tensor)) - len(tensor)), value=IGNORE if name == "labels" else 0)
        for name, tensor in batch.tensors.items()
    }
    return replace(batch, tensors=tensors, layouts={name: filled[layout] for name, layout in batch.layouts.items()})


@dataclass(frozen=True)
class _Graph:
    graph: torch.cuda.CUDAGraph
    inputs: Batch


class GraphedPasses:
    """Runs on a twin of the model that shares its weights but not DeepSpeed's hooks, and sums gradients on the side.

    That suits ZeRO stages 0 and 1, which look at the gradients only when the step ends.
    """

    def __init__(self, model: nn.Module, build: Callable[[], nn.Module], smoothing: float) -> None:
        self._parameters, self._smoothing = list(model.parameters()), smoothing
        with torch.device("meta"):
            self._twin = build()
        self._twin.load_state_dict({name: p.data for name, p in model.named_parameters()}, assign=True)
        self._device = self._parameters[0].device
        self._gradients = self._parameters[0].new_zeros(sum(p.numel() for p in self._parameters))
        self._give_gradients(list(self._twin.parameters()))
        self._weight, self._loss = (torch.zeros((), device=self._device) for _ in range(2))
        self._graphs: dict[tuple[int, ...], _Graph] = {}
        self._pool = torch.cuda.graph_pool_handle()  # one for all: graphs run in turn and leave nothing in it
        self._stream = torch.cuda.Stream()
        self._warm: set[tuple[int, ...]] = set()

    def run(self, batches: list[Batch], weight: float) -> Tensor:
        """Set the model's gradients to those of `weight` times the summed loss, and return that sum."""
        graphs = [self._graph(batch) for batch in batches]
        self._gradients.zero_()
        self._loss.zero_()
        self._weight.fill_(weight)
        for batch, graph in zip(batches, graphs, strict=True):
            for static, tensor in zip(_tensors(graph.inputs), _tensors(batch), strict=True):
                static.copy_(tensor, non_blocking=True)
            graph.graph.replay()
        self._give_gradients(self._parameters)
        return self._loss.clone()

    def _give_gradients(self, parameters: list[nn.Parameter]) -> None:
        for parameter, part in zip(parameters, self._gradients.split([p.numel() for p in parameters]), strict=True):
            parameter.grad = part.view_as(parameter)

    def _graph(self, batch: Batch) -> _Graph:
        tables = tuple(table_length(layout.longest) for layout in batch.layouts.values())
        shape = (*map(len, _tensors(batch)), *tables)
        if shape not in self._graphs:
            graph = _Graph(torch.cuda.CUDAGraph(), batch.to(self._device))
            if tables not in self._warm:  # kernels compile and tables are built on first use, which no capture allows
                self._stream.wait_stream(torch.cuda.current_stream())
                with torch.random.fork_rng([self._device]), torch.cuda.stream(self._stream):
                    self._pass(graph.inputs)
                self._warm.add(tables)
            # "thread_local", because the loader's thread pins memory meanwhile.
            with torch.cuda.graph(graph.graph, self._pool, self._stream, capture_error_mode="thread_local"):
                self._pass(graph.inputs)
            self._graphs[shape] = graph
        return self._graphs[shape]

    def _pass(self, batch: Batch) -> None:
        loss, _ = self._twin(batch, self._smoothing)
        self._loss += loss.detach()
        loss.backward(self._weight)


def _tensors(batch: Batch) -> list[Tensor]:
    layouts = dict.fromkeys(batch.layouts.values())
    return [*batch.tensors.values(), *(tensor for layout in layouts for tensor in (layout.offsets, layout.positions))]
