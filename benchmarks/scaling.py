"""Measure how much of a step's speed survives a slow network: `python benchmarks/scaling.py CORPUS`, as root.

Two hosts are network namespaces joined by a virtual link, with one rank and one thread on each. The link is either
free, or limited with `tc` so that DeepSpeed's own three transfers of the weights take as long as its free step. All
contenders train the same model on the same batches in the same two processes, in interleaved turns.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from itertools import product
from pathlib import Path
from typing import Any

ADDRESSES = ("10.78.0.1", "10.78.0.2")
# With this vocabulary the tied embedding is 19% of the weights, about as in Transformer-big.
SETTINGS = ["experiment=plain", "model=small", "data.vocab_size=5000", "train.batch_tokens=2000", "wandb.mode=disabled"]
BASELINE, OVERLAPPED, SEQUENTIAL = "DeepSpeed alone", "Polyhead", "Polyhead, zero.overlap=false"
LR = 1e-4
Step = Callable[[Any], object]


def run(*command: object, **options: Any) -> str:
    return str(subprocess.run([*map(str, command)], check=True, text=True, **options).stdout)


def limit_link(bytes_a_second: float | None) -> None:
    """Limit what this host sends, or lift the limit."""
    limited = ["tbf", "rate", f"{8 * (bytes_a_second or 0):.0f}bit", "burst", "128k", "latency", "20ms"]
    run("tc", "qdisc", "replace", "dev", "eth0", "root", *(limited if bytes_a_second else ["pfifo"]))


def sent_bytes() -> int:
    return int(Path("/sys/class/net/eth0/statistics/tx_bytes").read_text())


def contenders(trainer: Any) -> dict[str, tuple[Step, Callable[[], object]]]:
    """Return each contender's step, and a function that waits for whatever its last step left under way."""
    import deepspeed
    import torch
    from torch.nn.parallel import DistributedDataParallel

    from polyhead.train.engine.engine import Engine

    setup, config, ranks = trainer.setup, trainer.config, trainer.ranks
    bucket = setup.cost.parameters // 16  # DDP's 25 MB are about that share of Transformer-big

    def ours(engine: Engine) -> tuple[Step, Callable[[], object]]:
        return lambda work: engine.step(work.batches, work.tokens, LR), engine.wait_for_weights

    def loss(model: Any, work: Any) -> Any:
        (batch,) = work.batches
        return model(batch, config.train.label_smoothing)[0] * ranks.size / work.tokens

    ddp = DistributedDataParallel(setup.build(), bucket_cap_mb=4 * bucket / 2**20, gradient_as_bucket_view=True)
    adam = torch.optim.AdamW(ddp.parameters(), LR, fused=True)

    def ddp_step(work: Any) -> None:
        loss(ddp, work).backward()
        adam.step()
        adam.zero_grad()

    model, settings = setup.build(), trainer.engine.deepspeed_config | {"managed_gradient_accumulation": True}
    overlap = {"overlap_comm": True, "contiguous_gradients": True, "reduce_bucket_size": bucket}
    settings["zero_optimization"] = settings["zero_optimization"] | overlap
    optimizer = torch.optim.AdamW(model.parameters(), LR, fused=True)
    theirs = deepspeed.initialize(model=model, optimizer=optimizer, config=settings)[0]

    def their_step(work: Any) -> None:
        theirs.backward(loss(theirs, work))
        theirs.step()

    sequential = config.model_copy(update={"zero": config.zero.model_copy(update={"overlap": False})})
    return {
        BASELINE: ours(Engine(setup.build, config, setup.dtype, ranks, use_buckets=False)),
        "DeepSpeed with overlap_comm": (their_step, lambda: None),
        "DistributedDataParallel": (ddp_step, lambda: None),
        SEQUENTIAL: ours(Engine(setup.build, sequential, setup.dtype, ranks)),
        OVERLAPPED: ours(trainer.engine),
    }


def measure(overrides: list[str], turns: int, steps: int) -> dict[str, Any]:
    """Be one of the two ranks, and return the median seconds and the bytes of each contender's step."""
    import torch
    import torch.distributed as dist

    from polyhead.data_pipeline.loading.dataset import Dataset
    from polyhead.launch.config import load_config
    from polyhead.train.devices import tune_host
    from polyhead.train.distributed.ranks import Ranks
    from polyhead.train.storage.checkpoint import TrainerState

    ranks, config = Ranks(), load_config(overrides)
    from polyhead.train.trainer.trainer import Trainer

    tune_host(ranks.device, ranks.size)
    trainer = Trainer(config, Dataset.open(config.data), TrainerState(), ranks)
    batches, racing = trainer.batches(), contenders(trainer)
    works = [trainer.next_step(batches) for _ in range(1 + steps)]
    weights = torch.zeros(trainer.setup.cost.parameters // ranks.size * ranks.size)

    def timed(step: Step, finish: Callable[[], object]) -> tuple[float, float]:
        """The first step is not timed, so that each timed one inherits as much work as it leaves behind."""
        ranks.all_gather([0])
        before = sent_bytes()
        step(works[0])
        start = time.perf_counter()
        for work in works[1:]:
            step(work)
        seconds = float(ranks.all_gather([time.perf_counter() - start]).mean())
        finish()
        ranks.all_gather([0])
        return seconds / steps, (sent_bytes() - before) / len(works) / weights.nbytes

    def three_transfers(_: Any) -> None:
        dist.all_reduce(weights)
        dist.all_gather_into_tensor(weights, weights.chunk(ranks.size)[ranks.rank].clone())

    for contender in racing.values():
        timed(*contender)
    free = statistics.median(timed(*racing[BASELINE])[0] for _ in range(3))
    rate = 1.5 * weights.nbytes / free
    limit_link(rate)
    rate *= timed(three_transfers, lambda: None)[0] / free  # allow for the headers of packets

    seconds, sent = defaultdict(list), {}
    for _, link in product(range(turns), ("free", "limited")):
        limit_link(rate if link == "limited" else None)
        for name, contender in racing.items():
            taken, sent[name] = timed(*contender)
            seconds[f"{link} {name}"].append(taken)
    transfers = timed(three_transfers, lambda: None)[0]
    ranks.close()
    return {"seconds": seconds, "sent": sent, "transfers": transfers, "bandwidth": 1.5 * weights.nbytes / transfers}


def on_two_hosts(arguments: list[str]) -> dict[str, Any]:
    """Run `measure` in two new network namespaces, which are removed afterwards."""
    hosts = [f"polyhead-scaling-{os.getpid()}-{rank}" for rank in range(2)]
    shared = {"WORLD_SIZE": "2", "MASTER_ADDR": ADDRESSES[0], "MASTER_PORT": "29500", "GLOO_SOCKET_IFNAME": "eth0"}
    shared |= {"DS_ACCELERATOR": "cpu", "OMP_NUM_THREADS": "1"}
    with ExitStack() as cleanup:
        for host in hosts:
            run("ip", "netns", "add", host)
            cleanup.callback(run, "ip", "netns", "delete", host)
        run("ip", "link", "add", "eth0", "netns", hosts[0], "type", "veth", "peer", "name", "eth0", "netns", hosts[1])
        ranks = []
        for rank, host in enumerate(hosts):
            run("ip", "-n", host, "address", "add", f"{ADDRESSES[rank]}/24", "dev", "eth0")
            for link in ("lo", "eth0"):
                run("ip", "-n", host, "link", "set", link, "up")
            command = ["ip", "netns", "exec", host, sys.executable, __file__, "--as-rank", *arguments]
            ranks.append(
                subprocess.Popen(command, env=os.environ | shared | {"RANK": str(rank)}, stdout=subprocess.PIPE)
            )
            cleanup.callback(ranks[-1].kill)
        outputs = [rank.communicate()[0] for rank in ranks]
    if any(rank.returncode for rank in ranks):
        raise SystemExit("a rank failed")
    return dict(json.loads(outputs[0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", help="anything that data.train takes")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--steps", type=int, default=3, help="timed steps in a turn")
    parser.add_argument("--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="more overrides")
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    overrides = [*SETTINGS, f"data.train={options.corpus}", *options.set]
    if options.as_rank:
        with redirect_stdout(sys.stderr):
            found = measure(overrides, options.turns, options.steps)
        print(json.dumps(found))
        return

    polyhead = [sys.executable, "-m", "polyhead.launch"]
    with tempfile.TemporaryDirectory() as folder:
        place = f"run.dir={folder}"
        run(*polyhead, "prepare", place, *overrides, stdout=sys.stderr)
        found = on_two_hosts([*sys.argv[1:], "--set", place])
        network = ["--ranks=2", "--ranks-per-node=1", f"--bandwidth={found['bandwidth'] / 1e9}"]
        plans = {
            name: json.loads(run(*polyhead, "plan", "--json", *network, place, *overrides, own, stdout=subprocess.PIPE))
            for name, own in ((OVERLAPPED, "zero.overlap=auto"), (SEQUENTIAL, "zero.overlap=false"))
        }
    seconds = found["seconds"]
    print(f"link {8e-6 * found['bandwidth']:.0f} Mbit/s; three transfers take {found['transfers']:.2f} s\n")
    print("| | Transfers | Free step | Limited step | Share of the free speed | Planned step |\n" + "|---" * 6 + "|")
    for name, sent in found["sent"].items():
        free, limited = (statistics.median(seconds[f"{link} {name}"]) for link in ("free", "limited"))
        turns = zip(seconds[f"free {BASELINE}"], seconds[f"limited {name}"], strict=True)
        shares = [baseline / own for baseline, own in turns]
        share = f"{statistics.median(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})"
        planned = f"{plans[name]['step_seconds']:.2f} s" if name in plans else ""
        print(f"| {name} | {2 * sent:.1f} | {free:.2f} s | {limited:.2f} s | {share} | {planned} |")


if __name__ == "__main__":
    main()
