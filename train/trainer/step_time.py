"""Calculate how long a step takes on several ranks, from its parts on one and from the speed of the network.

A *transfer* is one reduce-scatter or all-gather of all parameters, in which each rank sends nearly the weights' size.
`benchmarks/scaling.py` compares these formulas with measured steps.
"""

from dataclasses import dataclass

from polyhead.train.config import ZeroConfig
from polyhead.train.engine.buckets import block_buckets

_WITHIN_NODE = 300e9  # bytes a second that a ring of GPUs reaches over NVLink
_HOP_SECONDS = 3e-6  # the latency that each rank adds to a collective
_FORWARD_SHARE = 1 / 3  # of the passes' time


@dataclass(frozen=True)
class Cluster:
    """Describes the ranks of a job and the network between their nodes."""

    ranks: int = 1
    ranks_per_node: int = 8
    bandwidth: float = 10e9  # bytes a second that a node can send to the others

    def transfer_seconds(self, size: float, collectives: int = 1) -> float:
        """Return the time of a transfer of `size` bytes, made in this many ring collectives."""
        slowest = _WITHIN_NODE if self.ranks <= self.ranks_per_node else min(self.bandwidth, _WITHIN_NODE)
        return (self.ranks - 1) * (size / self.ranks / slowest + collectives * _HOP_SECONDS)


@dataclass(frozen=True)
class StepParts:
    """Holds the seconds that the parts of a step take on one rank, and the sizes that its communication depends on."""

    passes: float  # forward and backward, over all micro-batches
    update: float
    host: float  # the host's own work, during which a GPU is taken to be idle
    launches: float  # what the host needs to launch the passes kernel by kernel
    graphs: bool  # whether CUDA graphs can spare it that
    micro_batches: int
    weight_bytes: float
    embedding_share: float  # of the weights; its gradient is complete last, and a pass needs it first


def step_seconds(parts: StepParts, cluster: Cluster, zero: ZeroConfig) -> tuple[float, float]:
    """Return the seconds of a whole step, and how many of them are spent waiting for the network."""
    eager = max(parts.passes, parts.launches)
    unhidden = parts.passes if parts.graphs else eager
    transfer = cluster.transfer_seconds(parts.weight_bytes)
    if zero.stage >= 2:  # each micro-batch's traffic runs beside its passes
        each = parts.micro_batches * transfer
        beside = 2 * each - eager * (1 - _FORWARD_SHARE) if zero.stage == 2 else 3 * each - eager
        ways = [(eager, max(0.0, beside) + transfer * (zero.stage == 2))]
    elif zero.stage == 0 or zero.offload or cluster.ranks == 1:
        ways = [(unhidden, (3 if zero.stage else 2) * transfer)]
    else:
        ways = [(unhidden, _waiting(parts, cluster, 0.0))] if zero.overlap is not True else []
        ways += [(eager, _waiting(parts, cluster, eager / parts.micro_batches))] if zero.overlap else []
    computing, waiting = min(ways, key=sum)
    return computing + waiting + parts.update + parts.host, waiting


def _waiting(parts: StepParts, cluster: Cluster, overlapped: float) -> float:
    """Return the wait for stage 1's buckets, when they overlap one forward and one backward pass of this length."""
    count = block_buckets(cluster.ranks)
    whole = cluster.transfer_seconds(parts.weight_bytes, 1 + count)
    embedding = cluster.transfer_seconds(parts.weight_bytes * parts.embedding_share)
    # Nothing travels during the first bucket's backward pass, or during the last one's forward pass.
    hidden, updating = overlapped * (1 - 1 / count), parts.update * (1 - parts.embedding_share)
    reducing = max(embedding, whole - hidden * (1 - _FORWARD_SHARE))
    return reducing + max(0.0, max(embedding, whole - hidden * _FORWARD_SHARE) - updating)
