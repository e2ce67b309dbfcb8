"""Kill runs at random moments, and check that all end in the weights of an unbroken one: `python tests/kill_runs.py`.

Each run has two ranks, dropout and a checkpoint at every other step. All of it or one rank is killed, once or twice.
"""

import argparse
import random
import tempfile
import time
from pathlib import Path

from jobs import started, train
from support import metrics, same_weights, toy_overrides, wait_for_step


def main(runs, folder):
    settings = [*toy_overrides(folder), "train.max_steps=12", "eval.every_steps=6", "checkpoint.every_steps=2"]
    settings += ["checkpoint.final=average", "decode.beam=1"]
    assert train(2, *settings, f"run.dir={folder / 'whole'}").statuses == [0, 0]
    draw, same, in_a_save = random.Random(0), 0, 0
    for number in range(runs):
        run, killed_at = folder / str(number), []
        for step in sorted(draw.sample(range(13), draw.choice([1, 2]))):
            with started([["train", *settings, f"run.dir={run}"]] * 2) as job:
                if step:
                    wait_for_step(run, step)
                time.sleep(draw.uniform(0, 0.15 if step else 1))
                for rank in draw.choice([[0], [1], [0, 1]]):
                    job.ranks[rank].kill()
                time.sleep(0.1)
            in_a_save += any(run.glob("checkpoints/.step-*"))
            killed_at.append((run / "metrics.jsonl").read_text().count("\n") if (run / "metrics.jsonl").exists() else 0)
        good = train(2, *settings, f"run.dir={run}").statuses == [0, 0]
        good = good and same_weights(run / "model", folder / "whole/model")
        good = good and metrics(run, "train/loss") == metrics(folder / "whole", "train/loss")
        same += good
        print(f"run {number}: killed after steps {killed_at}: {'the same' if good else 'DIFFERENT'}", flush=True)
    print(f"{same} of {runs} runs ended in the same weights; {in_a_save} kills fell inside a save")
    return same != runs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=30)
    with tempfile.TemporaryDirectory() as scratch:
        raise SystemExit(main(parser.parse_args().runs, Path(scratch)))
