"""One optimizer step through DeepSpeed. No other module imports it."""

import logging
import sys
import warnings
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from polyhead.data_pipeline.batch import Batch
from polyhead.data_pipeline.errors import InputError
from polyhead.train import graphs
from polyhead.train.config import Config
from polyhead.train.deepspeed_config import derive
from polyhead.train.gradient_guard import GradientGuard
from polyhead.train.optim.muon import Muon
from polyhead.train.ranks import Ranks
from polyhead.train.sharded_state import MOMENTS, ShardedState

with redirect_stdout(sys.stderr):  # its logger binds to stdout, which is for results
    import deepspeed

# DeepSpeed imports its Muon at every start, and that would import torch's whole compiler, which takes seconds.
with patch.object(deepspeed.runtime.compiler, "compile", lambda: lambda function: function):
    import deepspeed.runtime.zero.muon.original_muon

log = logging.getLogger(__name__)
logging.getLogger("DeepSpeed").setLevel(logging.ERROR)
warnings.filterwarnings("ignore", "`torch.distributed.*is deprecated", FutureWarning)  # of calls that DeepSpeed makes
# Compiling this shortcut for CPU ranks would take over a minute of every fresh start.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False

_OPTIMIZERS = {"adam": torch.optim.AdamW, "muon": Muon}
_SCALER_FIELDS = ("cur_scale", "cur_iter", "last_overflow_iter", "cur_hysteresis")


def check_precision(dtype: torch.dtype) -> None:
    accelerator = deepspeed.get_accelerator()
    if dtype == torch.float16 and not accelerator.is_fp16_supported():
        raise InputError("precision=fp16 is not supported on this device. Use auto, fp32 or bf16.")
    if dtype == torch.bfloat16 and not accelerator.is_bf16_supported():
        raise InputError("precision=bf16 is not supported on this device. Use auto, fp32 or fp16.")


class Engine:
    def __init__(
        self,
        build: Callable[[], nn.Module],
        config: Config,
        dtype: torch.dtype,
        ranks: Ranks,
        *,
        weights: Mapping[str, Tensor] | None = None,
        use_graphs: bool = False,
    ) -> None:
        """`build` makes the model, which maps (batch, smoothing) to its summed loss and the unsmoothed one."""
        self._ranks, self._stage, self._smoothing = ranks, config.zero.stage, config.train.label_smoothing
        torch.manual_seed(config.run.seed)
        model = build()
        if weights is not None:
            model.load_state_dict(weights)
        self._parameters = dict(model.named_parameters())
        optim = config.optim
        kind = _OPTIMIZERS[optim.kind]
        self._optimizer = kind(model.parameters(), 0.0, optim.betas, optim.eps, optim.weight_decay, fused=True)
        self.deepspeed_config = derive(config.zero, dtype, ranks.device)
        with redirect_stdout(sys.stderr):
            self._engine = deepspeed.initialize(model=model, optimizer=self._optimizer, config=self.deepspeed_config)[0]
        self._state = ShardedState(
            self._engine.optimizer, self._optimizer, list(self._parameters.values()), self._stage
        )
        self._scaler = self._engine.optimizer.loss_scaler if dtype == torch.float16 else None
        if self._scaler is not None:
            self._scaler.raise_error_at_min_scale = False  # the loop ends a run that cannot recover, with a message
        sharded = self._stage > 0 and ranks.size > 1
        self.guard = GradientGuard(self._optimizer, optim.clip_norm, ranks.device, sharded)
        if isinstance(self._optimizer, Muon):
            fragments = {name: self._state.fragment(weight, ranks.rank) for name, weight in self._parameters.items()}
            self._optimizer.embedding_decay = optim.embedding_decay
            self._optimizer.attach(fragments, optim.momentum, ranks.device, sharded)
        if weights is not None:  # DeepSpeed made its master weights from the rounded ones
            self._scatter(weights, None)
        self._graphs = graphs.GraphedPasses(model, build, self._smoothing) if use_graphs else None

    @property
    def loss_scale(self) -> float | None:
        return None if self._scaler is None else float(self._scaler.cur_scale)

    def stage_batch(self, batch: Batch) -> Batch:
        """The part of a micro-batch's way to the device that the loader's thread can do ahead."""
        if self._ranks.device.type == "cpu":
            return batch
        with torch.cuda.device(self._ranks.device):
            return (batch if self._graphs is None else graphs.fill(batch)).map(Tensor.pin_memory)

    def step(self, batches: list[Batch], count: int, rate: float) -> Tensor:
        """One update by the mean loss over the `count` terms of all ranks. Returns this rank's summed loss.

        At stages 2 and 3, every rank must bring the same number of batches.
        """
        weight = self._ranks.size / count  # ranks' gradients are averaged
        loss = self._replay(batches, weight)
        if loss is None:
            loss = torch.zeros((), device=self._ranks.device)
            for batch in batches:
                summed, _ = self._engine(batch.to(self._ranks.device), self._smoothing)
                self._engine.backward(summed * weight, scale_wrt_gas=False)
                loss += summed.detach()
        self._optimizer.param_groups[0]["lr"] = rate
        self.guard.begin()
        self._engine.step()
        self.guard.end()
        return loss

    def _replay(self, batches: list[Batch], weight: float) -> Tensor | None:
        if self._graphs is None:
            return None
        try:
            return self._graphs.run(batches, weight * (self.loss_scale or 1.0))
        except RuntimeError as error:  # mostly for want of memory
            log.warning("a CUDA graph failed (%s), so training goes on without them", str(error).partition("\n")[0])
            self._graphs = None
            return None

    def weights(self, *, everywhere: bool = False) -> dict[str, Tensor]:
        """A copy of the whole fp32 weights: on rank 0's host, or `everywhere` on each rank's device. All ranks call."""
        return self._gather(None, everywhere)

    def optimizer_state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Adam's moments on rank 0's host, and the counters. All ranks call."""
        moments = {f"{name}.{key}": value for key in MOMENTS for name, value in self._gather(key, False).items()}
        counters: dict[str, Any] = {"updates": self._state.updates, "skipped": int(self.guard.skipped)}
        if self._scaler is not None:
            counters["loss_scaler"] = {name: getattr(self._scaler, name) for name in _SCALER_FIELDS}
        return moments, counters

    def load_optimizer_state(self, moments: Mapping[str, Tensor], counters: Mapping[str, Any]) -> None:
        for key in MOMENTS:
            self._scatter({name: moments[f"{name}.{key}"] for name in self._parameters}, key)
        self._state.updates = counters["updates"]
        self.guard.skipped.fill_(counters["skipped"])
        if self._scaler is not None and "loss_scaler" in counters:
            for name in _SCALER_FIELDS:
                setattr(self._scaler, name, counters["loss_scaler"][name])

    def _gather(self, key: str | None, everywhere: bool) -> dict[str, Tensor]:
        gathered = {}
        for name, parameter in self._parameters.items():
            value = self._state.get(parameter, key)
            if everywhere or self._ranks.is_first:
                gathered[name] = value.detach().to(self._ranks.device if everywhere else "cpu", copy=True)
        return gathered

    def _scatter(self, values: Mapping[str, Tensor], key: str | None) -> None:
        for name, parameter in self._parameters.items():
            self._state.set(parameter, key, values[name], self._ranks.rank, self._ranks.size)
