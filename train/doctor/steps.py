"""Check that a few real steps on all ranks equal those that one device takes on the same batch.

The ranks step through `Engine`, with the config's precision, ZeRO stage, optimizer, kernels and CUDA graphs. Rank 0
then repeats the steps alone in plain PyTorch and fp32, so the check means something on a single rank too.

Each rank has random sentences of its own and sees them at every step, so its loss falls fast. A gradient that gets lost
on its way, or weights that do not come back, therefore show in that rank's loss.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from polyhead.data_pipeline.batch import Batch
from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.prepare.size import CorpusSize
from polyhead.train.auto.placeholders import with_values
from polyhead.train.auto.rules import Choices
from polyhead.train.config import Config, flatten
from polyhead.train.doctor.check import Check, Context
from polyhead.train.doctor.report import Finding
from polyhead.train.engine.engine import Engine
from polyhead.train.engine.sharded_state import MOMENTS
from polyhead.train.kernels import PLAIN
from polyhead.train.optim.fragments import Fragment
from polyhead.train.optim.muon import Muon
from polyhead.train.task_config import config_of, updated
from polyhead.train.trainer.setup import Setup

_STEPS = 3
_MOST_SKIPPED = 20  # fp16 skips steps until its loss scale has come down
_MOST_LAYERS = 2  # in each stack, so that any model is quick, fits on one device and rounds about as much
_SHARES = 32  # ranks beyond this many repeat the sentences of earlier ones, which bounds rank 0's work
_CORPUS = CorpusSize(pairs=1_000_000, source_tokens=25_000_000, target_tokens=25_000_000, alphabet=100)  # for `auto`
# These bound the relative errors, where all arithmetic is in fp32 and where some is in 16 bits.
_TOLERANCES = {
    "loss": (1e-4, 1e-2),
    "gradient norm": (2e-3, 1e-1),
    "update": (2e-2, 3e-1),
}
_ADVICE = (
    "Do not train with these settings. Run the doctor again with train.cuda_graphs=false, zero.overlap=false, "
    "train.kernels=plain, precision=fp32 and zero.stage=0, one by one, and train with the one that passes. If none "
    "does, leave out one host after another."
)


def sized(config: Config) -> tuple[Config, int]:
    """Return the config with each `auto` as for a corpus of a million pairs, and its vocabulary's size."""
    if config.has_auto:
        tree = config.model_dump(mode="json")
        choices = Choices(flatten(tree), frozenset(config.chosen), _CORPUS, None)
        config = Config.model_validate(with_values(tree, choices.values) | {"chosen": {}})
    return config, getattr(config.data, "vocab_size", None) or 1000


def _for_comparison(config: Config) -> Config:
    """Return the config of a shallow translation model of the same widths and variants, with nothing random in a step.

    Adam's `eps` is raised, because a tiny one turns the rounding noise in a gradient of zero into a full-sized update.
    """
    model = config.model
    config = updated(
        config,
        "model",
        encoder_layers=min(max(model.encoder_layers, 1), _MOST_LAYERS),
        decoder_layers=min(max(model.decoder_layers, 1), _MOST_LAYERS),
        variants={name: variant for name, variant in model.variants.items() if name != "pruned"},
        **dict.fromkeys(("dropout", "attention_dropout", "activation_dropout"), 0.0),
    )
    config = updated(updated(config, "optim", eps=1e-4), "train", init="xavier")
    return config.model_copy(update={"task": config_of("translation")(name="translation")})


def _share(setup: Setup, number: int) -> list[Batch]:
    """Return two micro-batches of random sentences. Their token counts differ from those of the other shares."""
    random, longest = np.random.default_rng(number), min(24, setup.config.model.max_positions)

    def sentences(count: int) -> list[list[int]]:
        return [random.integers(setup.task.vocab_size, size=n).tolist() for n in random.integers(1, longest, count)]

    return [setup.task.collate(Examples.of(source=sentences(n), target=sentences(n))) for n in (6, 3 + number % 3)]


def _measure(context: Context) -> dict[str, Any]:
    """Take the steps, and return this rank's losses and gradient norms. Rank 0 adds those of one device."""
    ranks, (config, vocab_size) = context.ranks, sized(context.config)
    config = _for_comparison(config)
    setup = Setup(config, vocab_size, context.device)
    repeats = Counter(rank % _SHARES for rank in range(ranks.size))
    shares = {number: _share(setup, number) for number in repeats}
    tokens = sum(repeats[number] * batch.count for number, share in shares.items() for batch in share)
    start, lr = setup.fresh_weights(), 0.1 / max(100, config.model.width)

    engine = Engine(
        setup.build, config, setup.dtype, ranks, weights=start, kernels=setup.kernels, use_graphs=setup.use_graphs
    )
    batches = [engine.stage_batch(batch) for batch in shares[ranks.rank % _SHARES]]
    engine.warm_up(setup.task.synthetic(2, 2), iter([batches]))
    facts: dict[str, Any] = {"loss": [], "gradient norm": []}
    for taken in range(1, 1 + _STEPS + _MOST_SKIPPED * (setup.dtype == torch.float16)):
        loss = float(engine.step(batches, tokens, lr))
        if math.isfinite(norm := float(engine.guard.norm)) and math.isfinite(loss):
            facts["loss"].append(loss)
            facts["gradient norm"].append(norm)
        if taken - int(engine.guard.skipped) == _STEPS:
            break
    end = engine.weights()
    if ranks.is_rank_zero:
        expected, weights = _on_one_device(setup, start, shares, repeats, tokens, lr)
        apart, moved = (sum(float((w[n] - weights[n]).square().sum()) for n in weights) for w in (end, start))
        in_16_bits = setup.dtype != torch.float32 or (config.optim.kind == "muon" and context.device.type == "cuda")
        facts |= {
            "one device": expected,
            "update error": math.sqrt(apart / moved) if math.isfinite(apart) else None,
            "in 16 bits": in_16_bits,
            "settings": f"{str(setup.dtype).removeprefix('torch.')}, ZeRO stage {config.zero.stage}, "
            f"{config.optim.kind}, width {config.model.width}" + f", {engine.method}" * bool(engine.method),
        }
    return facts


def _on_one_device(
    setup: Setup,
    start: dict[str, Tensor],
    shares: dict[int, list[Batch]],
    repeats: dict[int, int],
    tokens: int,
    lr: float,
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Take the steps without DeepSpeed or any fast path. Return each share's losses and the norms, and the weights."""
    device, config = setup.device, setup.config
    model = setup.task.build(PLAIN, recompute=False)
    model.load_state_dict(start)
    parameters, optim = dict(model.to(device).named_parameters()), config.optim
    optimizer_class = Muon if optim.kind == "muon" else torch.optim.AdamW
    optimizer = optimizer_class(parameters.values(), lr, optim.betas, optim.eps, optim.weight_decay, fused=True)
    if isinstance(optimizer, Muon):
        optimizer.embedding_decay, optimizer.products = optim.embedding_decay, PLAIN.products
        optimizer.found_inf = torch.zeros((), device=device)
        for p in parameters.values():
            optimizer.state[p] = {"step": p.new_zeros(()), **{key: torch.zeros_like(p) for key in MOMENTS}}
        whole = {name: Fragment(tuple(p.shape), p, 0, p.numel()) for name, p in parameters.items()}
        optimizer.attach([whole], optim.momentum, device, False)

    losses, norms = np.zeros((len(shares), _STEPS)), []
    for step in range(_STEPS):
        optimizer.zero_grad()
        for number, share in shares.items():
            for batch in share:
                loss, _ = model(batch.to(device), config.train.label_smoothing)
                (loss * repeats[number] / tokens).backward()
                losses[number, step] += loss.item()
        norms.append(float(torch.nn.utils.clip_grad_norm_(parameters.values(), optim.clip_norm or math.inf)))
        optimizer.step()
    return {"loss": losses.tolist(), "gradient norm": norms}, {n: p.detach().cpu() for n, p in parameters.items()}


def _judge(found: dict[int, Any], name: Callable[[list[int]], str]) -> Iterator[Finding]:
    first, expected = found[0], found[0]["one device"]

    def error(got: list[float], want: list[float]) -> float:
        return float(np.abs(np.divide(got, want) - 1).max()) if len(got) == len(want) else math.inf

    errors = {
        "loss": {r: error(facts["loss"], expected["loss"][r % _SHARES]) for r, facts in found.items()},
        "gradient norm": {r: error(facts["gradient norm"], expected["gradient norm"]) for r, facts in found.items()},
        "update": {0: math.inf if first["update error"] is None else first["update error"]},
    }
    limits = {what: bounds[first["in 16 bits"]] for what, bounds in _TOLERANCES.items()}
    worst = {what: max(by_rank.values()) for what, by_rank in errors.items()}
    subject = f"{_STEPS} steps on {len(found)} rank{'s' * (len(found) > 1)} ({first['settings']})"
    if first["settings"].endswith("all-reduce"):
        advice = "Training is correct, but communicates more. Try the torch version of requirements.lock."
        yield Finding("note", "reduce-scatter failed the engine's own check, so it uses all-reduce", advice)
    if all(worst[what] <= limits[what] for what in errors):
        shown = ", ".join(f"{what} {value:.0e}" for what, value in worst.items())
        yield Finding("ok", f"{subject} equal those of plain PyTorch on one device; relative errors: {shown}")
        return
    shown = ", ".join(f"{w} by {worst[w]:.1e} (at most {limits[w]:.0e})" for w in errors if not worst[w] <= limits[w])
    message, suspects = f"{subject} differ from those of plain PyTorch on one device: {shown}", []
    if math.inf in worst.values():
        message = f"{subject} gave a loss or a gradient that is not finite"
    elif worst["loss"] > limits["loss"] and len(found) > 1:
        suspects = [max(errors["loss"], key=errors["loss"].__getitem__)]
        message += f". The loss is furthest off at {name(suspects)}"
    yield Finding("failed", message, _ADVICE, suspects)


STEPS = Check("steps", _measure, _judge, _ADVICE, together=True, needs=("agreement", "all-reduce", "kernels"))
