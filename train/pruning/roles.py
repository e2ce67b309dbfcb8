"""This module measures what each attention head does, as Voita et al. (2019) do."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from polyhead.train.models.seq2seq import Seq2Seq
from polyhead.train.nn.attention import Attention

POSITIONAL, RARE = 0.9, 0.5  # A head has the role if it shows it on at least this share of tokens.
_SHORTEST = 8  # In a shorter source, a head would often hit one of the two rarest tokens by chance.


@dataclass(frozen=True)
class Role:
    """A role summarises where one head puts its largest attention weight."""

    confidence: float  # the mean of a token's largest weight
    offset: int | None  # the most frequent relative position of that weight; None in cross attention
    at_offset: float | None  # the share of tokens whose largest weight lies at `offset`
    at_rare: float | None  # the share for which it lies on one of the source's two rarest tokens; None in the decoder

    @property
    def name(self) -> str:
        if self.at_offset is not None and self.at_offset >= POSITIONAL:
            return f"positional ({self.offset:+d})"
        return "rare words" if self.at_rare is not None and self.at_rare >= RARE else ""


@torch.inference_mode()
def roles(
    model: Seq2Seq, pairs: Iterable[tuple[Sequence[int], Sequence[int]]], counts: Tensor, start: int
) -> dict[str, list[Role]]:
    """Return the role of each head, by the name of its attention module.

    `counts` holds each token's frequency in the training sources. The source's EOS, on which idle heads rest, counts
    neither as a query nor as a key.
    """
    named = {module: name for name, module in model.named_modules() if isinstance(module, Attention)}
    seen: dict[Attention, dict[str, list[Tensor]]] = {module: defaultdict(list) for module in named}
    for source, target in pairs:
        if len(source) < 2:
            continue
        rarest = counts[list(source[:-1])].argsort(stable=True)[:2]
        for kind, calls in model.attention(source, target, start).items():
            modules = [module for module in named if module.kind == kind]
            for call, weights in enumerate(calls):  # A block that is shared over depth is called many times.
                found = seen[modules[call % len(modules)]]
                weights = weights[:, :-1] if kind == "encoder" else weights
                top, place = (weights if kind == "decoder" else weights[:, :, :-1]).cpu().max(2)
                found["top"].append(top)
                if kind != "cross":  # the first and last tokens lack a neighbour
                    found["offset"].append((place - torch.arange(place.shape[1]))[:, 1:-1])
                if kind != "decoder" and len(source) > _SHORTEST:
                    found["rare"].append(torch.isin(place, rarest))
    return {name: [_role(seen[module], head) for head in range(module.heads)] for module, name in named.items()}


def _role(found: dict[str, list[Tensor]], head: int) -> Role:
    top, offsets, rare = (
        torch.cat([torch.empty(0), *(part[head] for part in found[name])]) for name in ("top", "offset", "rare")
    )
    offset = int(offsets.mode().values) if len(offsets) else None
    return Role(
        float(top.mean()) if len(top) else 0.0,
        offset,
        None if offset is None else float((offsets == offset).float().mean()),
        float(rare.mean()) if len(rare) else None,
    )
