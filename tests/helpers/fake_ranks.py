"""Plays rank 3 of a large job on torch's fake process group, and records what a step and a save do."""

import json
import os
from collections import Counter
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode

VOCABULARY = 451  # with an output bias, an odd size pushes every later matrix off its alignment


class Recorder(TorchDispatchMode):
    """Counts collectives with the elements in their largest tensor, and reads of a tensor's value by the host."""

    def __init__(self):
        super().__init__()
        self.calls, self.elements = Counter(), Counter()

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        name = operation._schema.name
        if name.startswith("c10d::") or name == "aten::_local_scalar_dense":
            tensors = [leaf for leaf in torch.utils._pytree.tree_leaves(arguments) if isinstance(leaf, torch.Tensor)]
            name = name.partition("::")[2].strip("_")
            self.calls[name] += 1
            self.elements[name] += max(tensor.numel() for tensor in tensors)
        return operation(*arguments, **(keywords or {}))


def observe(setting):
    import torch.distributed as dist
    from torch.testing._internal.distributed.fake_pg import FakeStore

    size, configs = setting
    os.environ.update(RANK="3", WORLD_SIZE=str(size), LOCAL_RANK="0")
    dist.init_process_group("fake", store=FakeStore(), rank=3, world_size=size)
    import deepspeed

    from polyhead.train.engine.engine import Engine
    from polyhead.train.engine.sharded_state import ShardedState
    from polyhead.train.optim import fragments
    from polyhead.train.trainer.setup import Setup

    type(deepspeed.get_accelerator()).is_fp16_supported = lambda _: True
    ranks = SimpleNamespace(rank=3, size=size, device=torch.device("cpu"), is_rank_zero=False)
    held, fragment, assembly = {}, ShardedState.fragment, fragments.Assembly.__init__

    def noted(state, parameter):
        """Work out how much of the parameter each of the other ranks, which do not exist, would hold."""
        own = fragment(state, parameter)
        edges = torch.arange(size + 1) * len(own.master) - parameter.storage_offset()
        held[id(own)] = edges.clamp(0, parameter.numel()).diff()
        assert held[id(own)][3] == own.count
        return own

    def assembled(self, matrices, *rest):
        def all_gather(gathered, _):
            torch._foreach_copy_(gathered, list(torch.stack([held[id(matrix)] for matrix in matrices], 1)))

        with patch.object(dist, "all_gather", all_gather):
            assembly(self, matrices, *rest)

    def all_to_all(received, sent, *_, exchange=dist.all_to_all_single):
        """The fake group cannot make up what it never sent, so it is given equal parts of the same total."""
        exchange(*(sent.new_zeros(-(-max(len(sent), len(received), 1) // size) * size) for _ in range(2)))
        received.fill_(1)

    dist.all_to_all_single = all_to_all
    found = {}
    for name, config in configs.items():
        setup = Setup(config, VOCABULARY, ranks.device)
        with patch.object(ShardedState, "fragment", noted), patch.object(fragments.Assembly, "__init__", assembled):
            engine = Engine(setup.build, config, setup.dtype, ranks)
        batches = [setup.task.synthetic(2, 5)] * 2
        engine.step(batches, 20 * size, 1e-3)
        with Recorder() as step:
            engine.step(batches, 20 * size, 1e-3)
        with Recorder() as save:
            engine.weights(), engine.optimizer_state()
        tensors = [*engine._parameters.values(), *engine._buckets.gradients.values()]
        found[name] = {
            "calls": step.calls,
            "elements": step.elements,
            "save": save.calls,
            "parameters": setup.cost.parameters,
            "misaligned": sum(tensor.data_ptr() % 16 != 0 for tensor in tensors),
        }
    print(json.dumps(found))
