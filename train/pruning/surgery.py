"""This module turns a gated model into a smaller one without gates."""

import torch
from torch import Tensor

from polyhead.train.models.seq2seq import Seq2Seq
from polyhead.train.nn.attention import Attention
from polyhead.train.nn.config import ModelConfig
from polyhead.train.pruning.gates import Gated, gate


def kept_heads(model: Gated) -> dict[str, list[int]]:
    """Return the heads that each gated attention keeps: those whose gates are among the most open of their kind."""
    kept = torch.zeros(len(model.kinds), dtype=torch.bool)
    for own, count in model.wanted().values():
        kept[torch.tensor(own)[model.log_alpha[own].argsort(descending=True, stable=True)[:count]]] = True
    return {name: kept[place].nonzero()[:, 0].tolist() for name, place in model.places.items()}


def cut(model: Gated) -> tuple[ModelConfig, dict[str, Tensor]]:
    """Return the config and the weights of the pruned model.

    It computes what the gated model does with the other heads closed, because each kept head's gate is folded into the
    output projection.
    """
    kept, gates = kept_heads(model), gate(model.log_alpha)
    weights = {name: weight for name, weight in model.state_dict().items() if name != "gate_shifts"}
    for name, heads in kept.items():
        attention = model.get_submodule(name)
        assert isinstance(attention, Attention)
        own = {key: weights.pop(f"{name}.{key}") for key in attention.state_dict()}
        smaller = _narrowed(attention, own, heads, gates[model.places[name]]) if heads else {"bias": own["output.bias"]}
        weights |= {f"{name}.{key}": weight.contiguous() for key, weight in smaller.items()}
    return _config(model, kept), weights


def _narrowed(attention: Attention, weights: dict[str, Tensor], kept: list[int], gates: Tensor) -> dict[str, Tensor]:
    """Return one attention's weights with only the `kept` heads."""

    def rows(weight: Tensor, *widths: int) -> Tensor:
        parts = weight.split(widths or len(weight))
        return torch.cat([part.unflatten(0, (attention.heads, -1))[kept].flatten(0, 1) for part in parts])

    queries, keys, values = attention.queries, attention.keys, attention.values
    fused = {"query_key_value": (queries, keys, values), "query": (queries,), "key_value": (keys, values)}
    narrowed = {}
    for key, weight in weights.items():
        if key == "output.weight":
            narrowed[key] = rows((weight * gates.repeat_interleave(attention.head_widths[1])).T).T
        elif key == "scoring.vectors":
            narrowed[key] = rows(weight)
        else:
            widths = fused.get(key.partition(".")[0])
            narrowed[key] = rows(weight, *widths) if widths else weight
    return narrowed


def _config(model: Seq2Seq, kept: dict[str, list[int]]) -> ModelConfig:
    """Return the model's config with a `pruned` variant that lists each layer's number of heads."""
    counts: dict[str, list[int]] = {"encoder": [], "decoder": [], "cross": []}
    for name, module in model.named_modules():
        stack, *_, role = name.split(".") if "." in name else ("", "")
        if role in ("self_attention", "cross_attention"):
            heads = len(kept[name]) if name in kept else module.heads if isinstance(module, Attention) else 0
            counts["cross" if role == "cross_attention" else stack].append(heads)
    if "average_attention" in model.config.variants:
        del counts["decoder"]
    tree = model.config.model_dump()
    return ModelConfig.model_validate(tree | {"variants": tree["variants"] | {"pruned": counts}})
