"""Check that all-reduce gives the right sums, and measure its bandwidth within each node, between nodes and overall."""

import os
import socket
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist

from polyhead.train.devices import synchronize
from polyhead.train.doctor.check import Check, Context, alike
from polyhead.train.doctor.report import Finding

_SMALLEST, _LARGEST = 1 << 18, {"cuda": 1 << 26, "cpu": 1 << 22}  # elements of fp32
_ENOUGH_SECONDS = 0.2  # a message that takes this long is not followed by a larger one
_REPEATS = 3
_WITHIN, _BETWEEN, _ALL = "within a node", "between nodes", "all ranks"
# Below these bytes a second, GPUs are probably not using the fast link that they have, and communication shows.
_LOW = {_WITHIN: 10e9, _BETWEEN: 5e9}
_LOW_ADVICE = {
    _WITHIN: "Check `nvidia-smi topo -m`, that NCCL_P2P_DISABLE is unset, and that a rank sees all its node's GPUs.",
    _BETWEEN: "With NCCL_DEBUG=INFO, `NET/Socket` in the log means that NCCL has found no InfiniBand or RoCE. If there "
    "is none, raise train.batch_tokens, so that each step computes for longer.",
}


def _node() -> str:
    """Name this rank's node. A launcher's number for it is included, since containers may share a host name."""
    numbers = (os.environ[name] for name in ("CROSS_RANK", "GROUP_RANK", "SLURM_NODEID") if name in os.environ)
    return f"{socket.gethostname()}/{next(numbers, 0)}"


def _measure(context: Context) -> list[dict[str, Any]]:
    """Time the all-reduce in each group that this rank belongs to. The nodes' own groups run at the same time."""
    everyone = list(range(context.ranks.size))
    nodes = list(alike(dict(enumerate(context.all_gather(_node())))).values())
    layouts = {_WITHIN: nodes, _BETWEEN: [[node[0] for node in nodes]]}
    if 1 < len(nodes) < len(everyone):
        layouts[_ALL] = [everyone]
    results = []
    for scope, layout in layouts.items():
        # Every rank must take part in making every group.
        groups = [(ranks, None if ranks == everyone else dist.new_group(ranks)) for ranks in layout if len(ranks) > 1]
        for members, group in groups:
            if context.ranks.rank in members:
                results.append({"scope": scope, "ranks": members, **_all_reduce(context, members, group)})
        context.all_gather()
    return results


def _all_reduce(context: Context, members: list[int], group: Any) -> dict[str, Any]:
    """All-reduce ever larger messages of whole numbers, whose sums are exact, and time the largest."""
    device, size, elements, wrong = context.device, len(members), _SMALLEST, 0
    while True:
        pattern, times = (torch.arange(elements, device=device, dtype=torch.int32) % 251).float(), []
        for repeat in range(_REPEATS + 1):  # the first pass opens the connections
            data = pattern + (members.index(context.ranks.rank) + repeat)
            synchronize(device)
            start = time.perf_counter()
            dist.all_reduce(data, group=group)
            synchronize(device)
            times.append(time.perf_counter() - start)
            wrong += int((data != size * (pattern + repeat) + sum(range(size))).sum())
        # The rank that came last to an all-reduce has not waited for the others, so each pass counts at its quickest.
        seconds = torch.tensor(times[1:], device=device)
        dist.all_reduce(seconds, dist.ReduceOp.MIN, group=group)
        best = float(seconds.min())
        if best > _ENOUGH_SECONDS or elements >= _LARGEST[device.type]:
            break
        elements *= 4
    # This is the "bus bandwidth" of nccl-tests: what each link carries, which does not depend on the group's size.
    bandwidth = 4 * elements / best * 2 * (size - 1) / size
    return {"device": device.type, "bytes": 4 * elements, "bytes_per_second": bandwidth, "wrong_sums": wrong}


def _judge(found: dict[int, Any], name: Callable[[list[int]], str]) -> Iterator[Finding]:
    if len(found) == 1:
        yield Finding("skipped", "there is only one rank")
    for scope in (_WITHIN, _BETWEEN, _ALL):
        results = {rank: result for rank, own in found.items() for result in own if result["scope"] == scope}
        if not results:
            continue
        if wrong := [rank for rank, result in results.items() if result["wrong_sums"]]:
            advice = (
                "Do not train here. To find the faulty link, try NCCL_P2P_DISABLE=1, then NCCL_IB_DISABLE=1, and tell "
                "the administrator. Within a node, the usual cause is that the IOMMU or PCI ACS is on."
            )
            yield Finding("failed", f"{scope}: wrong sums arrived at {name(wrong)}", advice, wrong)
            continue
        rates = {rank: result["bytes_per_second"] for rank, result in results.items()}
        low, high, first = min(rates.values()), max(rates.values()), next(iter(results.values()))
        shown = f"{low / 1e9:.3g}" + f" to {high / 1e9:.3g}" * (high > low)
        yield Finding("ok", f"{scope}: correct, at {shown} GB/s in messages of {first['bytes'] >> 20} MiB")
        if first["device"] == "cuda" and scope in _LOW:
            floor = max(_LOW[scope], statistics.median_high(rates.values()) / 2)
            if slow := [rank for rank, rate in rates.items() if rate < floor]:
                message = f"{scope}: {name(slow)} reached less than {floor / 1e9:.3g} GB/s"
                yield Finding("note", message, _LOW_ADVICE[scope], slow)


ALL_REDUCE = Check(
    "all-reduce",
    _measure,
    _judge,
    "Set NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME to an interface that joins the hosts, and open it in their "
    "firewalls. NCCL_DEBUG=INFO shows what NCCL tried. In a container, give /dev/shm at least 1 GB.",
    together=True,
    needs=("devices",),
)
