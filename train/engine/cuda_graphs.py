"""Replay a micro-batch's forward and backward pass as one CUDA graph, so the GPU never waits for kernel launches.

A graph has fixed shapes. Batches are therefore padded to one of a few token counts, with filler sequences that add
nothing to the loss.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polyhead.data_pipeline.batch import IGNORE, Batch, Layout
from polyhead.train.nn.positions import table_length

_FILLERS = 16  # the padding is spread over this many filler sequences, so that none of them is long

# A graph serves every batch of one shape: for each layout its sequences, its tokens and the length of position tables.
Shape = tuple[tuple[int, int, int], ...]


def rounded(tokens: int) -> int:
    """Round a token count up by at most 3%, or by up to 256 tokens if that is more.

    The result depends on nothing but the count, so a resumed run repeats the same shapes.
    """
    grain = max(256, 1 << max(0, tokens.bit_length() - 6))
    return -(-tokens // grain) * grain


def fill(batch: Batch) -> Batch:
    """Pad a batch with filler sequences to a `rounded` number of tokens and a power of two of sequences."""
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


def shape_of(batch: Batch) -> Shape:
    """Return the shape of a batch that `fill` has padded."""
    layouts = dict.fromkeys(batch.layouts.values())
    return tuple((len(layout.lengths), len(layout.positions), table_length(layout.longest)) for layout in layouts)


def blank(template: Batch, shape: Shape) -> Batch:
    """Return a batch like `template` but of another shape, with nothing in it that adds to the loss."""
    layouts = {}
    for layout, (sequences, tokens, table) in zip(dict.fromkeys(template.layouts.values()), shape, strict=True):
        layouts[layout] = replace(Layout.of((tokens + np.arange(sequences)) // sequences), longest=table)
    by_name = {name: layouts[layout] for name, layout in template.layouts.items()}
    tensors = {
        name: tensor.new_full((len(by_name[name].positions),), IGNORE if name == "labels" else 0)
        for name, tensor in template.tensors.items()
    }
    return replace(template, tensors=tensors, layouts=by_name)


@dataclass(frozen=True)
class _Graph:
    """Holds a captured graph and the static input tensors that each batch is copied into before a replay."""

    graph: torch.cuda.CUDAGraph
    inputs: Batch


class GraphedPasses:
    """Computes a step's gradients by replaying CUDA graphs, of which it captures one for each batch shape.

    The graphs run on a twin of the model that shares its weights but has none of DeepSpeed's hooks, and they accumulate
    gradients in fixed tensors. That suits ZeRO stages 0 and 1, which read the gradients only at the end of a step.
    """

    def __init__(
        self,
        model: nn.Module,
        build: Callable[[], nn.Module],
        smoothing: float,
        gradients: Mapping[nn.Parameter, Tensor] | None = None,
    ) -> None:
        """`gradients` has the tensor to accumulate each parameter's gradient in. By default they are made here."""
        self._parameters, self._smoothing = list(model.parameters()), smoothing
        with torch.device("meta"):
            self._twin = build()
        self._twin.load_state_dict({name: p.data for name, p in model.named_parameters()}, assign=True)
        self._device = self._parameters[0].device
        self._gradients = [gradients[p] if gradients else torch.zeros_like(p) for p in self._parameters]
        self._attach_gradients(list(self._twin.parameters()))
        self._weight, self._loss = (torch.zeros((), device=self._device) for _ in range(2))
        self._graphs: dict[Shape, _Graph] = {}
        self._pool = torch.cuda.graph_pool_handle()  # graphs can share it: they run in turn and leave nothing in it
        self._stream = torch.cuda.Stream()
        self._warm: set[tuple[int, ...]] = set()

    def run(self, batches: list[Batch], weight: float) -> Tensor:
        """Set the model's gradients to those of `weight` times the summed loss, and return that sum."""
        graphs = [self.capture(batch) for batch in batches]
        torch._foreach_zero_(self._gradients)
        self._loss.zero_()
        self._weight.fill_(weight)
        for batch, graph in zip(batches, graphs, strict=True):
            for static, tensor in zip(_tensors(graph.inputs), _tensors(batch), strict=True):
                static.copy_(tensor, non_blocking=True)
            graph.graph.replay()
        self._attach_gradients(self._parameters)
        return self._loss.clone()

    def capture(self, batch: Batch) -> _Graph:
        """Return the graph for this batch's shape, capturing it unless that has been done."""
        shape = shape_of(batch)
        if shape not in self._graphs:
            graph = _Graph(torch.cuda.CUDAGraph(), batch.map(lambda tensor: tensor.to(self._device, copy=True)))
            # The first pass compiles kernels and builds position tables, which is not allowed during a capture.
            tables = tuple(table for _, _, table in shape)
            with _restored_on_failure(self._device):
                if tables not in self._warm:
                    self._stream.wait_stream(torch.cuda.current_stream())
                    with torch.random.fork_rng([self._device]), torch.cuda.stream(self._stream):
                        self._forward_backward(graph.inputs)
                    self._warm.add(tables)
                # The mode is "thread_local" because the loader's thread and NCCL's call CUDA during the capture.
                with torch.cuda.graph(graph.graph, self._pool, self._stream, capture_error_mode="thread_local"):
                    self._forward_backward(graph.inputs)
            self._graphs[shape] = graph
        return self._graphs[shape]

    def _attach_gradients(self, parameters: list[nn.Parameter]) -> None:
        for parameter, gradient in zip(parameters, self._gradients, strict=True):
            parameter.grad = gradient

    def _forward_backward(self, batch: Batch) -> None:
        loss, _ = self._twin(batch, self._smoothing)
        self._loss += loss.detach()
        loss.backward(self._weight)


@contextmanager
def _restored_on_failure(device: torch.device) -> Iterator[None]:
    """Make eager passes possible after a capture that failed.

    torch then leaves the capture's stream current, and the random generator in capture mode, where any dropout raises
    an error (pytorch#171263).
    """
    stream, generator = torch.cuda.current_stream(), torch.cuda.default_generators[device.index]
    state = generator.clone_state()
    try:
        yield
    except RuntimeError:
        torch.cuda.set_stream(stream)
        generator.graphsafe_set_state(state)
        raise


def _tensors(batch: Batch) -> list[Tensor]:
    layouts = dict.fromkeys(batch.layouts.values())
    return [*batch.tensors.values(), *(tensor for layout in layouts for tensor in (layout.offsets, layout.positions))]
