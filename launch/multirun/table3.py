"""Generate the ablations of Table 3 of Vaswani et al., 2017, as overrides.

Each row changes the given model in the same proportion as the paper changes its base model.
"""

from collections.abc import Iterator

from polyhead.data_pipeline.errors import InputError
from polyhead.train.config import Config

KEY, BASE, ROWS = "table3", "base", "ABCDE"

Changes = dict[str, object]


def rows(config: Config, wanted: str) -> list[tuple[str, list[str]]]:
    """Return each run's name and overrides, the base run first. `wanted` is `all`, or row letters such as `A,C`."""
    letters = set(ROWS if wanted == "all" else wanted.upper().split(",")) - {BASE.upper()}
    if not letters <= set(ROWS):
        raise InputError(f"{KEY}={wanted} is impossible: it should be all, or some of {','.join(ROWS)}.")
    if config.has_auto:
        raise InputError(f"{KEY}= varies one model and one recipe, and experiment=auto would choose anew for each row.")
    found: dict[str, list[str]] = {BASE: []}
    for letter, changes in _changes(config):
        overrides = [f"{key}={value}" for key, value in changes.items()]
        if letter in letters:
            found[f"{letter},{overrides[0]}"] = overrides
    return [(f"{KEY}={name}", overrides) for name, overrides in found.items()]


def _changes(config: Config) -> Iterator[tuple[str, Changes]]:
    """Yield each run's row letter and the keys that it changes. The first of those keys names the run."""
    model, (keys, values) = config.model, config.model.head_widths
    for heads in _scaled(model.heads, 1 / 8, 1 / 2, 2, 4):  # at the same amount of computation
        yield "A", {"model.heads": heads, **_head_widths(keys, values, model.heads / heads)}
    for width in _scaled(keys, 1 / 4, 1 / 2):
        yield "B", {"model.key_width": width}
    stacks = {"model.encoder_layers": model.encoder_layers, "model.decoder_layers": model.decoder_layers}
    stacks = {key: layers for key, layers in stacks.items() if layers}
    for share in (1 / 3, 2 / 3, 4 / 3):
        if (scaled := {key: max(1, round(layers * share)) for key, layers in stacks.items()}) != stacks:
            yield "C", {**scaled}
    for pairs in _scaled(model.width // 2, 1 / 2, 2):
        yield "C", {"model.width": 2 * pairs, **_head_widths(keys, values, 2 * pairs / model.width)}
    for width in _scaled(model.ffn_width, 1 / 2, 2):
        yield "C", {"model.ffn_width": width}
    for key, rate in (("model.dropout", model.dropout), ("train.label_smoothing", config.train.label_smoothing)):
        for other in (0.0, round(rate + 0.1, 6)) if rate else (0.1, 0.2):
            yield "D", {key: other}
    yield "E", {"model.positions": "sinusoidal" if model.positions == "learned" else "learned"}


def _scaled(value: int, *shares: float) -> list[int]:
    """Return `value` times each share, rounded, without duplicates and without `value` itself."""
    return [scaled for scaled in dict.fromkeys(max(1, round(value * share)) for share in shares) if scaled != value]


def _head_widths(keys: int, values: int, share: float) -> Changes:
    return {"model.key_width": max(1, round(keys * share)), "model.value_width": max(1, round(values * share))}
