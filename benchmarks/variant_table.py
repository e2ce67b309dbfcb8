"""Train every variant for the same number of steps, and print a Markdown table. Running it again resumes it.

Overrides go to `polyhead train`. The runs lie side by side in their run.dir.
"""

import argparse
import subprocess
import sys
from functools import partial
from itertools import islice

from variant_speed import seconds

from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.launch.multirun.sweep import expand
from polyhead.train import Translator
from polyhead.train.config import Config
from polyhead.train.devices import find_device, synchronize, tune_host
from polyhead.train.distributed.ranks import Ranks
from polyhead.train.pages.ablations import significance
from polyhead.train.pages.runs import Run
from polyhead.train.storage.checkpoint import TrainerState
from polyhead.train.storage.run_folder import RunFolder

TIMED_STEPS, TIMED_SENTENCES = 4, 256
CLAIMS = {
    "none": "",
    "average_attention": "Almost the same BLEU; decodes over 4 times faster than a decoder without a cache",
    "weighted": "+0.5 BLEU; converges 15-40% sooner",
    "universal": "+0.9 BLEU at equal parameters",
    "windowed": "Only proposed; a cost linear in the length",
    "additive": "As good as dot products, but slower",
    "unscaled": "Worse than additive scores for wide keys",
    "learned_positions": "Nearly the same BLEU",
    "relative_positions": "+0.3 BLEU for base, +1.3 for big",
    "modern": "None for the combination",
}
HEADINGS = (
    "Variant",
    "Parameters",
    "Valid BLEU",
    "p",
    "Test BLEU",
    "Training tokens/s",
    "Sentences/s",
    "Paper's claim",
)


def training_speeds(configs: list[Config], turns: int) -> list[float]:
    """Target tokens a second, over the same few steps. A run's own log would also measure how busy the host was."""
    ranks = Ranks()
    from polyhead.train.trainer.trainer import Trainer

    trainers = [Trainer(config, Dataset.open(config.data), TrainerState(), ranks) for config in configs]
    batches = trainers[0].batches()
    steps = [trainers[0].next_step(batches) for _ in range(TIMED_STEPS)]

    def train(trainer: Trainer) -> None:
        for work in steps:
            trainer.engine.step(work.batches, work.tokens, 1e-4)
        synchronize(ranks.device)

    taken = seconds({trainer.config.run.dir: partial(train, trainer) for trainer in trainers}, turns)
    return [sum(work.tokens for work in steps) / own for own in taken.values()]


def decoding_speeds(configs: list[Config], turns: int) -> list[float]:
    """Sentences a second, over the start of the validation set."""
    sources = [source for source, _ in islice(Dataset.open(configs[0].data).pairs("valid"), TIMED_SENTENCES)]
    translating = {config.run.dir: partial(Translator.load(config.run.path).translate, sources) for config in configs}
    return [len(sources) / own for own in seconds(translating, turns).values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="+", metavar="KEY=VALUE")
    parser.add_argument("--variants", nargs="+", default=list(CLAIMS), help="the first is the baseline")
    parser.add_argument("--window", type=int, default=4, help="shorter than most sentences, or nothing would change")
    parser.add_argument("--turns", type=int, default=5, help="in which the models are timed, one after another")
    options = parser.parse_intermixed_args()
    folder, configs = expand(options.overrides)[1], []
    for name in options.variants:
        own = [f"variant={name}", *[f"model.window={options.window}"] * ("windowed" in name)]
        # A sweep of one names its folder "run"; all share the shards.
        (member,), _ = expand([*options.overrides, *own])
        overrides = [o for o in member.overrides if not o.startswith("run.dir=")] + [f"run.dir={folder / name}"]
        if status := subprocess.call([sys.executable, "-m", "polyhead.launch", "train", *overrides], stdout=sys.stderr):
            raise SystemExit(status)
        configs.append(RunFolder(folder / name).config())

    runs = [Run.load(config.run.path) for config in configs]
    rows = [HEADINGS, ("---",) * len(HEADINGS)]
    tune_host(find_device(None), 1)
    speeds = training_speeds(configs, options.turns), decoding_speeds(configs, options.turns)
    for name, run, p, training, decoding in zip(
        options.variants, runs, significance(runs, "valid"), *speeds, strict=True
    ):
        valid, test = (f"{run.results[s]['bleu']:.1f}" if s in run.results else "" for s in ("valid", "test"))
        figures = f"{run.parameters:,}", valid, "" if p is None else f"{p:.3f}", test, f"{training:,.0f}"
        rows.append((f"`{name}`", *figures, f"{decoding:,.0f}", CLAIMS.get(name, "")))
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))


if __name__ == "__main__":
    main()
