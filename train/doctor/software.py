"""Check that the ranks run the same code and config, that the fast kernels are right, and that W&B can be reached."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import partial
from logging.handlers import BufferingHandler
from typing import Any

from polyhead.train.distributed import agreement
from polyhead.train.doctor.check import Check, Context, alike
from polyhead.train.doctor.report import Finding
from polyhead.train.doctor.steps import sized
from polyhead.train.kernels import PORTABLE, selection
from polyhead.train.monitoring import tracking

_OFFLINE = "a run records offline, for a later `wandb sync`"
_WANDB_PROBLEMS = {
    "unreachable": ("cannot be reached", "If this host needs a proxy, set HTTPS_PROXY. Else set wandb.mode=offline."),
    "refused": ("refuses the API key", "Run `wandb login --relogin`, or correct WANDB_API_KEY."),
}


def _judge_agreement(found: dict[int, Any], name: Callable[[list[int]], str]) -> Iterator[Finding]:
    if len(found) == 1:
        yield Finding("skipped", "there is only one rank")
    else:
        yield Finding("ok", "all ranks have the same config, the same code and the same torch and DeepSpeed")


def _check_kernels(context: Context) -> dict[str, Any] | None:
    """Run the self-checks that a run starts with, at the config's sizes."""
    if context.config.train.kernels == "plain":
        return None
    config, vocab_size = sized(context.config)
    shapes = selection.Shapes.of(config.model, vocab_size)
    log, warnings = logging.getLogger(selection.__name__), BufferingHandler(100)
    log.addHandler(warnings)
    try:
        kernels, failed = selection.select(context.device, context.dtype, shapes)
        if kernels is PORTABLE:  # A run takes these unchecked, on a CPU that has no others.
            candidates = {field.name: partial(getattr, PORTABLE, field.name) for field in fields(PORTABLE)}
            _, failed = selection.checked(candidates, context.device, context.dtype, shapes)
    finally:
        log.removeHandler(warnings)
    reasons = [record.getMessage().partition("; using")[0] for record in warnings.buffer if failed]
    return {"device": context.device.type, "failed": failed, "reasons": reasons, "portable": kernels is PORTABLE}


def _judge_kernels(found: dict[int, Any], name: Callable[[list[int]], str]) -> Iterator[Finding]:
    checked = {rank: facts for rank, facts in found.items() if facts}
    failed = {
        rank: "; ".join(facts["reasons"] or facts["failed"]) for rank, facts in checked.items() if facts["failed"]
    }
    for reason, ranks in alike(failed).items():
        advice = "Reinstall torch on that host, or set train.kernels=plain."
        if checked[ranks[0]]["device"] == "cuda":
            advice = (
                "Training would be correct, but much slower. Triton needs a C compiler, Python's headers and a "
                "TRITON_CACHE_DIR that it may write to. To accept the slower kernels, set train.kernels=plain."
            )
        yield Finding("failed", f"{name(ranks)}: {reason}", advice, ranks)
    if slow := [rank for rank, facts in checked.items() if facts.get("portable")]:
        message = f"{name(slow)}: the CPU kernels in C are not used, so training is slower"
        yield Finding("note", message, "They need gcc, and an x86 CPU with AVX2.", slow)
    if not checked:
        yield Finding("skipped", "train.kernels=plain uses none")
    elif not failed:
        yield Finding("ok", "the fast kernels match their references in outputs, gradients and dropout")


def _probe_wandb(context: Context) -> dict[str, str] | None:
    """Ask W&B whether it would take a run. Only rank 0 does, as only it logs."""
    if not context.ranks.is_rank_zero:
        return None
    mode = tracking.chosen_mode(context.config)
    state, server = (mode, "") if mode in ("offline", "disabled") else tracking.probe()
    return {"mode": mode, "state": state, "server": server}


def _judge_wandb(found: dict[int, Any], name: Callable[[list[int]], str]) -> Iterator[Finding]:
    """A run never depends on W&B, so it fails only for a user who is logged in and has asked for `online`."""
    if not (facts := found.get(0)):
        return
    if facts["state"] == "ready":
        yield Finding("ok", f"{facts['server']} answers, and the login is good")
    elif facts["state"] == "no login":
        yield Finding("note", f"nobody is logged in, so {_OFFLINE}", "To log as it trains, run `wandb login`.")
    elif facts["state"] in _WANDB_PROBLEMS:
        problem, advice = _WANDB_PROBLEMS[facts["state"]]
        message = f"{facts['server']} {problem}, so {_OFFLINE}"
        yield Finding("failed" if facts["mode"] == "online" else "note", message, advice, [0])
    else:
        effect = _OFFLINE if facts["mode"] == "offline" else "a run logs only to its metrics.jsonl"
        yield Finding("note", f"the mode is {facts['mode']}, so {effect}")


AGREEMENT = Check(
    "agreement",
    lambda context: agreement.same_code_and_config(context.config, context.ranks),
    _judge_agreement,
    "Set GLOO_SOCKET_IFNAME to an interface that joins the hosts, and open it in their firewalls.",
    together=True,
)
KERNELS = Check(
    "kernels",
    _check_kernels,
    _judge_kernels,
    "Set TRITON_CACHE_DIR to a folder on the host's own disk, or set train.kernels=plain.",
    needs=("devices",),
)
WANDB = Check("wandb", _probe_wandb, _judge_wandb, "Run `wandb login --relogin`, or set wandb.mode=offline.")
