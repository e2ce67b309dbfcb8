"""Estimate a run's size, memory and time. It trains nothing and writes nothing."""

import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.chain import checks
from polyhead.launch.chain.plan import plan_stages
from polyhead.launch.chain.stages import Chain
from polyhead.launch.config import overrides_parser
from polyhead.launch.multirun.sweep import SweepRun
from polyhead.train.auto import hardware
from polyhead.train.auto.resolve import resolve_auto
from polyhead.train.config import Config
from polyhead.train.devices import GPUS
from polyhead.train.trainer.plan import Plan, make_plan
from polyhead.train.trainer.step_time import Cluster

log = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> int:
    parser = overrides_parser("plan", __doc__)
    parser.add_argument("--device", type=str.lower, choices=GPUS, help="a GPU to plan for (default: this machine)")
    parser.add_argument("--ranks", type=int, default=1, metavar="N", help="the number of ranks (default: 1)")
    parser.add_argument("--ranks-per-node", type=int, default=8, metavar="N", help="(default: 8)")
    between = "gigabytes a second that a node can send to the others (default: 10, as on 100 Gbit)"
    parser.add_argument("--bandwidth", type=float, default=10.0, metavar="GB/S", help=between)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_intermixed_args(arguments)
    if options.ranks < 1 or options.ranks_per_node < 1:
        raise InputError(f"--ranks{'-per-node' * (options.ranks >= 1)} must be 1 or more.")
    if not options.bandwidth > 0:
        raise InputError("--bandwidth must be above 0.")
    cluster = Cluster(options.ranks, options.ranks_per_node, 1e9 * options.bandwidth)

    def planned(config: Config) -> tuple[Config, Plan]:
        if config.has_auto:
            config = resolve_auto(config, hardware.planned(config, options.device, options.ranks), download=False)
        return config, make_plan(config, options.device, cluster)

    chain = Chain.of(SweepRun.of(options.overrides))
    if chain.synthetic:
        checks.check(chain.given, chain.synthetic, starting=False, download=False)
    stages, (config, plan) = plan_stages(chain, planned)
    if not plan.device.startswith("CPU") and (warning := config.small_batch_warning(options.ranks)):
        log.warning(warning)
    lines, record = [*_describe(plan, config, cluster)], asdict(plan)
    if chain.synthetic:
        record["stage_seconds"] = stages
        lines += [f"all stages      {_duration(sum(stages.values()))}; the time to translate is rough"]
        lines += [f"  {name:17}{_duration(seconds)}" for name, seconds in stages.items()]
    print(json.dumps(record) if options.json else "\n".join(lines))
    return 0


def _describe(plan: Plan, config: Config, cluster: Cluster) -> Iterator[str]:
    tokens = {"target": "target tokens", "tokens": "tokens"}.get(config.data.counted, config.data.unit)
    yield f"device          {cluster.ranks} x {plan.device}"
    trained = f", of which {plan.trained_parameters:,} are trained" * (plan.trained_parameters != plan.parameters)
    yield f"parameters      {plan.parameters:,}{trained}"
    yield f"a step          {config.train.batch_tokens:,} {tokens}, {plan.step_flops:.2e} FLOPs"
    yield f"micro-batch     {plan.micro_batch_tokens:,} {tokens.removeprefix('target ')}"
    epoch = f"{plan.steps_in_epoch:,.0f} steps" if plan.steps_in_epoch else "unknown"
    yield f"an epoch        {epoch} (lengths {plan.basis})"
    for stage, needed in plan.memory.items():
        notes = ["chosen"] * (stage == config.zero.stage) + ["does not fit"] * (needed > plan.capacity)
        yield f"memory, ZeRO {stage}  {needed / 1e9:.2f} GB a rank" + "".join(f", {note}" for note in notes)
    how = "timed here" if plan.timed else "calculated"
    speed = config.train.batch_tokens / plan.step_seconds
    yield f"step time       {plan.step_seconds:.3g} s, {speed:,.0f} {tokens}/s ({how})"
    if cluster.ranks > 1:
        nodes = -(-cluster.ranks // cluster.ranks_per_node)
        network = f"{cluster.bandwidth / 1e9:g} GB/s between {nodes:,} nodes" if nodes > 1 else "within one node"
        yield f"  network       {plan.communication_seconds / plan.step_seconds:.0%} of it is spent waiting ({network})"
    if not plan.device.startswith("CPU"):
        yield f"  host          {plan.host_seconds / plan.step_seconds:.0%} of it is spent waiting"
    total = _duration(plan.steps * plan.step_seconds)
    yield f"the run         {plan.steps:,} steps, {plan.steps * plan.step_flops:.2e} FLOPs, {total}"


def _duration(seconds: float) -> str:
    return f"{seconds / 60:,.1f} minutes" if seconds < 7200 else f"{seconds / 3600:,.1f} hours"
