"""Train only a part of a model: freeze the rest, or learn low-rank changes to its attention (LoRA; Hu et al., 2021).

The engine sees only the weights that are trained. A checkpoint holds an ordinary model with LoRA's changes merged in,
and beside it the factors, from which a run resumes on top of its initial model.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polyhead.data_pipeline.errors import InputError
from polyhead.train.config import TrainConfig
from polyhead.train.nn.attention import Linear

EMBEDDINGS = "embeddings"

_SCALE = 2.0  # LoRA's alpha over its rank
_DOWN, _UP = ".lora_down", ".lora_up"
_HEADS = ("head.", "body.pooler.")  # A classifier's are new, so they are trained whole.


class LowRankLinear(Linear):
    """This linear layer adds the product of two thin matrices to its frozen weight."""

    def __init__(self, layer: Linear, rank: int) -> None:
        super().__init__(layer.in_features, layer.out_features, device="meta")
        self.weight, self.bias, self.kernels = layer.weight, layer.bias, layer.kernels
        self.lora_down = nn.Parameter(layer.weight.new_zeros(rank, layer.in_features))
        self.lora_up = nn.Parameter(layer.weight.new_zeros(layer.out_features, rank))

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(super().forward(x), F.linear(F.linear(x, self.lora_down), self.lora_up), alpha=_SCALE)


@dataclass(frozen=True)
class PartialTraining:
    """This applies `train.freeze` and `train.lora_rank`. With neither, every method leaves its input as it is."""

    config: TrainConfig
    is_extended: bool = False  # If the vocabulary has new subwords, LoRA trains the embeddings too.

    def __bool__(self) -> bool:
        return bool(self.config.freeze or self.config.lora_rank)

    def apply(self, model: nn.Module) -> nn.Module:
        """Freeze the model's parameters, and give its attention LoRA's factors."""
        if not self:
            return model
        names = [name for name, _ in model.named_parameters()]
        for part in self.config.freeze:
            if not any(_is_in(name, part) for name in names):
                parts = dict.fromkeys(EMBEDDINGS if _is_in(n, EMBEDDINGS) else n.partition(".")[0] for n in names)
                raise InputError(f"train.freeze names {part}, which the model lacks. It has {', '.join(parts)}.")
        for name, parameter in model.named_parameters():
            is_whole = name.startswith(_HEADS) or (self.is_extended and _is_in(name, EMBEDDINGS))
            parameter.requires_grad_(not self._is_frozen(name) and (is_whole or not self.config.lora_rank))
        for name, layer in list(model.named_modules()) if self.config.lora_rank else ():
            if isinstance(layer, Linear) and "attention." in name and not self._is_frozen(f"{name}.weight"):
                model.set_submodule(name, LowRankLinear(layer, self.config.lora_rank))
        if not any(parameter.requires_grad for parameter in model.parameters()):
            raise InputError("train.freeze leaves nothing to train.")
        return model

    def _is_frozen(self, name: str) -> bool:
        return any(_is_in(name, part) for part in self.config.freeze)

    def first_factors(self, model: nn.Module, seed: int) -> dict[str, Tensor]:
        """Return LoRA's initial factors for a model that `apply` has changed. Their product is zero."""
        generator, found = torch.Generator().manual_seed(seed), {}
        for name, parameter in model.named_parameters():
            if is_factor(name):
                drawn = 2 * torch.rand(parameter.shape, generator=generator) - 1
                found[name] = drawn / math.sqrt(parameter.shape[1]) if name.endswith(_DOWN) else 0 * drawn
        return found


def is_factor(name: str) -> bool:
    return name.endswith((_DOWN, _UP))


def is_of_vocabulary(name: str) -> bool:
    """Tell whether a parameter has a row for each subword."""
    return name.rpartition(".")[2] in ("embedding", "source_embedding", "output_embedding", "output_bias")


def merged(initial: Mapping[str, Tensor], trained: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the weights of an ordinary model: the initial ones, with what was trained in their place or added."""
    weights = {name: weight for name, weight in (dict(initial) | dict(trained)).items() if not is_factor(name)}
    for layer in (name.removesuffix(_UP) for name in trained if name.endswith(_UP)):
        up, down = trained[layer + _UP], trained[layer + _DOWN]
        weights[f"{layer}.weight"] = torch.addmm(initial[f"{layer}.weight"].to(up.device), up, down, alpha=_SCALE)
    return weights


def _is_in(name: str, part: str) -> bool:
    """Tell whether a parameter belongs to a part, such as `embeddings`, `encoder`, `decoder.0` or `*.feed_forward`."""
    if part == EMBEDDINGS:
        return is_of_vocabulary(name)
    return any(fnmatchcase(name, part + rest) for rest in ("", ".*", "_norm.*", "_inputs.*"))
