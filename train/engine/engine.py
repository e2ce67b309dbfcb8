"""Take optimizer steps through DeepSpeed ZeRO. No other module imports DeepSpeed.

`Engine` owns the model and the optimizer, and `deepspeed_config` translates our settings into DeepSpeed's. A step
runs its passes eagerly or as `cuda_graphs`, reduces the gradient through `buckets` or through DeepSpeed, and has ZeRO
update the weights under the `gradient_guard`.
"""

import itertools
import logging
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from polyhead.data_pipeline.batch import Batch
from polyhead.data_pipeline.errors import InputError
from polyhead.train.config import Config, ZeroConfig
from polyhead.train.devices import synchronize
from polyhead.train.distributed.ranks import Ranks
from polyhead.train.engine import buckets, cuda_graphs
from polyhead.train.engine.gradient_guard import GradientGuard
from polyhead.train.engine.sharded_state import MOMENTS, ShardedState
from polyhead.train.kernels import PLAIN, Kernels
from polyhead.train.models.cost import REDUCE_BUCKET
from polyhead.train.optim.muon import Muon

with redirect_stdout(sys.stderr):  # its logger binds to stdout, which is for results
    import deepspeed

# DeepSpeed imports its Muon at every start, and that would import torch's whole compiler, which takes seconds.
with patch.object(deepspeed.runtime.compiler, "compile", lambda: lambda function: function):
    import deepspeed.runtime.zero.muon.original_muon
    import deepspeed.runtime.zero.stage_1_and_2

log = logging.getLogger(__name__)
logging.getLogger("DeepSpeed").setLevel(logging.ERROR)
warnings.filterwarnings("ignore", "`torch.distributed.*is deprecated", FutureWarning)  # DeepSpeed makes these calls
# We use none of DeepSpeed's compiled ops. Compiling its shared-memory collectives for CPU ranks would add over a minute
# to every fresh start, and merely reading this table would probe for compilers, and warn on stdout if there are none.
deepspeed.ops.__compatible_ops__ = {}

_OPTIMIZERS = {"adam": torch.optim.AdamW, "muon": Muon}
_SCALER_FIELDS = ("cur_scale", "cur_iter", "last_overflow_iter", "cur_hysteresis")
_TIMED_STEPS = 7


def check_precision(dtype: torch.dtype) -> None:
    """Raise `InputError` if DeepSpeed cannot train in this dtype on the current device."""
    accelerator = deepspeed.get_accelerator()
    if dtype == torch.float16 and not accelerator.is_fp16_supported():
        raise InputError("precision=fp16 is not supported on this device. Use auto, fp32 or bf16.")
    if dtype == torch.bfloat16 and not accelerator.is_bf16_supported():
        raise InputError("precision=bf16 is not supported on this device. Use auto, fp32 or fp16.")


class Engine:
    """Owns one rank's model and optimizer under DeepSpeed ZeRO, and takes optimizer steps with them.

    Weights and optimizer state go in and come out as unsharded fp32 tensors by parameter name, so that a checkpoint
    depends on neither the ZeRO stage nor the number of ranks. Frozen weights go in, but do not come out.
    """

    def __init__(
        self,
        build: Callable[[], nn.Module],
        config: Config,
        dtype: torch.dtype,
        ranks: Ranks,
        *,
        weights: Mapping[str, Tensor] | None = None,
        kernels: Kernels = PLAIN,
        use_graphs: bool = False,
        use_buckets: bool = True,
    ) -> None:
        """Build the model, load `weights` into it if they are given, and wrap it in DeepSpeed.

        `build` returns a model that maps (batch, label smoothing) to its summed loss with and without smoothing.
        `kernels` are for the optimizer. Without `use_buckets`, DeepSpeed does all the communication at stage 1 too.
        """
        self._ranks, self._stage, self._smoothing = ranks, config.zero.stage, config.train.label_smoothing
        self._overlap = config.zero.overlap
        torch.manual_seed(config.run.seed)
        model = build()
        if weights is not None:
            model.load_state_dict(weights)
        self._parameters = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        # On one GPU, a single bucket spares the host DeepSpeed's loop over the gradients.
        use_buckets &= self._stage == 1 and not config.zero.offload and (ranks.size > 1 or use_graphs)
        groups = buckets.divide(model, buckets.block_buckets(ranks.size) if use_buckets else 0)
        optim = config.optim
        self._optimizer = _OPTIMIZERS[optim.kind](
            [{"params": group.parameters} for group in groups],
            0.0,
            optim.betas,
            optim.eps,
            optim.weight_decay,
            fused=True,
        )
        self.deepspeed_config = deepspeed_config(config.zero, dtype, ranks.device)
        with redirect_stdout(sys.stderr):
            self._engine = deepspeed.initialize(model=model, optimizer=self._optimizer, config=self.deepspeed_config)[0]
        zero = self._engine.optimizer
        self._state = ShardedState(zero, self._optimizer, [group.parameters for group in groups], self._stage, ranks)
        self._scaler = zero.loss_scaler if dtype == torch.float16 else None
        if self._scaler is not None:
            self._scaler.raise_error_at_min_scale = False  # the loop ends a run that cannot recover, with a message
        sharded = self._stage > 0 and ranks.size > 1
        self.guard = GradientGuard(self._optimizer, optim.clip_norm, ranks.device, sharded)
        if isinstance(self._optimizer, Muon):
            names = {weight: name for name, weight in self._parameters.items()}
            fragments = [{names[p]: self._state.fragment(p) for p in group.parameters} for group in groups]
            self._optimizer.embedding_decay, self._optimizer.products = optim.embedding_decay, kernels.products
            self._optimizer.attach(fragments, optim.momentum, ranks.device, sharded)
        if weights is not None:  # DeepSpeed made its master weights from the rounded ones
            self._scatter(weights, None)

        self._buckets, self._graphs = None, None
        if use_buckets:
            self._buckets = buckets.BucketedCommunication(groups, zero.bit16_groups_flat, ranks.rank, ranks.size)
            self._buckets.overlap = ranks.size > 1 and self._overlap is not False
            self._engine.enable_backward_allreduce = False
        if use_graphs and not (self._buckets and self._buckets.overlap and self._overlap is True):
            gradients = self._buckets.gradients if self._buckets else None
            self._graphs = cuda_graphs.GraphedPasses(model, build, self._smoothing, gradients)
        self._raced: dict[str, Any] = {}  # which of graphs and overlap was faster, and on how many ranks

    @property
    def loss_scale(self) -> float | None:
        """Return the dynamic loss scale of fp16 training, or None in any other precision."""
        return None if self._scaler is None else float(self._scaler.cur_scale)

    @property
    def method(self) -> str:
        """Return a phrase for the log on how a step is run, or "" where there is nothing to choose."""
        parts = ["CUDA graphs"] if self._graphs else []
        if self._buckets and self._ranks.size > 1:
            overlapped = self._buckets.overlap and not self._graphs
            parts.append("overlapped " * overlapped + ("all-reduce" if self._buckets.all_reduce else "reduce-scatter"))
        return " and ".join(parts)

    def stage_batch(self, batch: Batch) -> Batch:
        """Pad a micro-batch for CUDA graphs and pin its memory, which the loader's thread can do ahead of the step."""
        batch = batch if self._graphs is None else cuda_graphs.fill(batch)
        if self._ranks.device.type == "cpu":
            return batch
        with torch.cuda.device(self._ranks.device):
            return batch.map(Tensor.pin_memory)

    def warm_up(self, sample: Batch, steps: Iterator[list[Batch]]) -> None:
        """Check the communication, capture CUDA graphs, and choose between graphs and overlap. All ranks call this.

        `sample` is a small batch that changes no state, and `steps` are some of the run's own, which are read only if
        graphs may be used. Neither the weights nor the optimizer change.
        """
        if self._buckets and self._ranks.size > 1:
            self._check_buckets(self._buckets, sample.to(self._ranks.device))
        if not all(self._ranks.all_gather_object(self._graphs is not None)):
            self._graphs = None  # some rank's kernels are not fit for graphs, and all would wait for it anyway
            return
        upcoming = self._ranks.on_all_ranks(lambda: [*steps, [self.stage_batch(sample)]])
        typical = next(filter(None, upcoming))
        undecided = bool(self._buckets and self._buckets.overlap)
        if undecided and self._raced.get("ranks") != self._ranks.size:
            eager = self._seconds(typical, graphs=False)  # first, because the graphs' memory pool leaves it no room
            self._capture(upcoming)
            graphed = self._seconds(typical, graphs=True)
            self._raced = {"ranks": self._ranks.size, "graphs": graphed <= eager}
            log.info("a step's passes take %.1f ms as CUDA graphs, and %.1f ms overlapped", 1e3 * graphed, 1e3 * eager)
        if undecided and not self._raced["graphs"]:
            self._graphs = None
        else:
            self._capture(upcoming)

    def step(self, batches: list[Batch], count: int, lr: float) -> Tensor:
        """Take one optimizer step on the mean loss, and return this rank's summed loss.

        `count` is the number of loss terms, such as target tokens, on all ranks together. At ZeRO stages 2 and 3, every
        rank must pass the same number of micro-batches.
        """
        weight = (
            1 if self._buckets else self._ranks.size
        ) / count  # DeepSpeed averages gradients, and buckets add them
        loss = self._replay(batches, weight)
        if loss is None:
            loss = self._run_eagerly(batches, weight)
        if self._ranks.device.type == "cuda":
            self._ranks.watchdog.gpu.mark()  # if this GPU never gets here, it is the one that hangs
        for group in self._optimizer.param_groups:
            group["lr"] = lr
        self.guard.begin()
        if self._buckets:
            self._update_by_buckets(self._buckets)
        else:
            self._engine.step()
        self.guard.end()
        return loss

    def wait_for_weights(self) -> None:
        """Wait for the all-gather of the last step's new weights, which otherwise goes on into the next step."""
        if self._buckets:
            self._buckets.await_weights()

    def _replay(self, batches: list[Batch], weight: float) -> Tensor | None:
        """Compute the gradients with CUDA graphs and return the summed loss. Return None if graphs cannot be used."""
        if self._graphs is not None:
            self.wait_for_weights()
            with self._or_without_graphs():
                return self._graphs.run(batches, weight * (self.loss_scale or 1.0))
        return None

    def _run_eagerly(self, batches: list[Batch], weight: float) -> Tensor:
        """Compute the gradients of `weight` times the summed loss, kernel by kernel, and return that sum."""
        loss, exchange = torch.zeros((), device=self._ranks.device), self._buckets
        if exchange:
            exchange.clear()
        for number, batch in enumerate(batches, 1):
            with exchange.forward() if exchange else nullcontext():
                summed, _ = self._engine(batch.to(self._ranks.device), self._smoothing)
            with exchange.last_backward() if exchange and number == len(batches) else nullcontext():
                self._engine.backward(summed * weight, scale_wrt_gas=False)
            loss += summed.detach()
        return loss

    def _update_by_buckets(self, exchange: buckets.BucketedCommunication) -> None:
        """Hand ZeRO the reduced shards, and have it update them without its own all-reduce and all-gather."""
        exchange.await_weights()  # a rank without a micro-batch has not waited for them yet
        shards = exchange.reduced_shards()
        self.guard.measure(shards, self.loss_scale or 1.0)
        self._engine.optimizer.averaged_gradients.update({index: [shard] for index, shard in enumerate(shards)})
        # ZeRO updates one bucket after another, so each can leave while the next is updated.
        updating = itertools.count()

        def gather_updated(*_: Any, **__: Any) -> None:
            if index := next(updating):
                exchange.start_gather(index - 1)

        with (
            self._optimizer.register_step_pre_hook(gather_updated),
            patch.object(deepspeed.runtime.zero.stage_1_and_2, "all_gather_dp_groups", gather_updated),
        ):
            self._engine.step()

    def _check_buckets(self, exchange: buckets.BucketedCommunication, sample: Batch) -> None:
        """Give up the overlap, and then the reduce-scatter, unless they match a plain all-reduce on every rank."""

        def passes() -> None:
            torch.manual_seed(self._ranks.rank)
            # The ranks get different gradients, so that one taken for another shows. fp16 must not overflow here.
            share = (1 + self._ranks.rank % 3) / (self.loss_scale or 1.0)
            self._run_eagerly([sample], share / max(1, sample.count))

        while not exchange.all_reduce:
            if all(self._ranks.all_gather_object(exchange.matches_plain_reduction(passes))):
                return
            failed = "overlapping the communication" if exchange.overlap else "the reduce-scatter"
            if self._ranks.is_rank_zero:
                log.warning("%s gives another gradient than a plain all-reduce, so training goes on without it", failed)
            exchange.overlap, exchange.all_reduce = False, not exchange.overlap

    def _capture(self, steps: list[list[Batch]]) -> None:
        """Capture a graph for every shape that any rank has in `steps`, so that none holds up the others later."""
        shapes = self._ranks.all_gather_object({cuda_graphs.shape_of(batch) for step in steps for batch in step})
        with self._or_without_graphs():
            # The largest comes first, so that the others fit into the memory that it takes.
            for shape in sorted(set().union(*shapes), key=lambda shape: sum(n for _, n, _ in shape), reverse=True):
                if self._graphs is not None:
                    self._graphs.capture(cuda_graphs.blank(steps[-1][0], shape))

    def _seconds(self, batches: list[Batch], *, graphs: bool) -> float:
        """Time all of a step but the update, with graphs or with overlap, and return the slowest rank's median."""
        assert self._buckets
        times = []
        for _ in range(_TIMED_STEPS):
            synchronize(self._ranks.device)
            start = time.perf_counter()
            self._buckets.start_gathers()
            if not graphs or self._replay(batches, 0.0) is None:
                self._run_eagerly(batches, 0.0)
            self._buckets.reduced_shards()
            synchronize(self._ranks.device)
            times.append(time.perf_counter() - start)
        return float(self._ranks.all_gather([statistics.median(times)]).max())

    @contextmanager
    def _or_without_graphs(self) -> Iterator[None]:
        """Give up CUDA graphs on this rank if the work fails, usually because the GPU is out of memory."""
        try:
            yield
        except RuntimeError as error:
            log.warning("a CUDA graph failed (%s), so training goes on without them", str(error).partition("\n")[0])
            self._graphs = None
            if not self._buckets:
                self._engine.module.zero_grad()

    def weights(self, *, everywhere: bool = False) -> dict[str, Tensor]:
        """Gather a copy of the unsharded fp32 weights. Every rank must call this.

        The copy goes to rank 0's host memory and the other ranks get an empty dict. With `everywhere`, each rank gets a
        copy on its own device.
        """
        return self._gather(None, everywhere)

    def optimizer_state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Return Adam's moments, gathered in rank 0's host memory, and the counters. Every rank must call this."""
        moments = {f"{name}.{key}": value for key in MOMENTS for name, value in self._gather(key, False).items()}
        counters: dict[str, Any] = {"updates": self._state.updates, "skipped": int(self.guard.skipped)}
        if self._raced:  # padding for graphs changes the dropout masks, so a resumed run must choose the same
            counters["raced"] = self._raced
        if self._scaler is not None:
            counters["loss_scaler"] = {name: getattr(self._scaler, name) for name in _SCALER_FIELDS}
        return moments, counters

    def load_optimizer_state(self, moments: Mapping[str, Tensor], counters: Mapping[str, Any]) -> None:
        """Restore what `optimizer_state` returned. Every rank passes the unsharded moments and keeps its shard."""
        for key in MOMENTS:
            self._scatter({name: moments[f"{name}.{key}"] for name in self._parameters}, key)
        self._state.updates = counters["updates"]
        self.guard.skipped.fill_(counters["skipped"])
        self._raced = counters.get("raced", {})
        if self._scaler is not None and "loss_scaler" in counters:
            for name in _SCALER_FIELDS:
                setattr(self._scaler, name, counters["loss_scaler"][name])

    def _gather(self, key: str | None, everywhere: bool) -> dict[str, Tensor]:
        self.wait_for_weights()  # so that no collective is left under way when the run ends
        device = self._ranks.device if everywhere else torch.device("cpu") if self._ranks.is_rank_zero else None
        whole = self._state.gather(key, device)
        return {name: whole[parameter] for name, parameter in self._parameters.items()} if device else {}

    def _scatter(self, values: Mapping[str, Tensor], key: str | None) -> None:
        for name, parameter in self._parameters.items():
            self._state.set(parameter, key, values[name])


def deepspeed_config(zero: ZeroConfig, dtype: torch.dtype, device: torch.device) -> dict[str, Any]:
    """Return the config for `deepspeed.initialize`, which a run also records as `deepspeed.json`."""
    gpu = device.type == "cuda"
    sharding: dict[str, Any] = {
        "stage": zero.stage,
        "reduce_bucket_size": REDUCE_BUCKET[gpu],
        # Stages 0 and 1 reduce once a step. Stages 2 and 3 must reduce each micro-batch, and do so during its backward.
        "overlap_comm": gpu and zero.stage >= 2,
        "contiguous_gradients": zero.stage >= 2 or zero.offload,
    }
    if zero.offload:
        sharding["offload_optimizer"] = {"device": "cpu", "pin_memory": gpu}
    elif zero.stage in (1, 2):
        sharding["compute_grad_norm"] = False  # GradientGuard computes it in one kernel, with no host sync
    if zero.stage in (1, 2):
        sharding["parameter_alignment"] = True  # cuBLAS is slow on a matrix that starts off a multiple of 16 bytes
    if zero.stage == 3:
        sharding["sub_group_size"] = 1 << 40  # one flat tensor, so that GradientGuard sees the whole gradient at once
    return {
        # Batches are measured in tokens, and we say when a step ends; DeepSpeed's counts of samples mean nothing.
        "train_micro_batch_size_per_gpu": 1,
        "managed_gradient_accumulation": False,
        "gradient_clipping": 0.0,
        "zero_optimization": sharding,
        "zero_allow_untested_optimizer": True,  # this admits Muon, which is told where the shards lie
        "zero_force_ds_cpu_optimizer": False,  # DeepSpeed's CPU Adam would be compiled in each fresh job
        # GradientGuard looks for overflows. DeepSpeed would launch ten kernels a parameter, and wait for the answer.
        "bf16": {"enabled": dtype == torch.bfloat16, "check_grad_overflow": False},
        "fp16": {"enabled": dtype == torch.float16, "loss_scale": 0, "initial_scale_power": 16, "hysteresis": 1},
        "timers": {"throughput": {"enabled": False}},  # they synchronise the device
    }
