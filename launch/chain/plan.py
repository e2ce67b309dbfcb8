"""Estimate the time of each stage of a chain, for `polyhead plan`."""

from collections.abc import Callable
from pathlib import Path

from polyhead.data_pipeline.config import Entry
from polyhead.launch.chain import stages
from polyhead.launch.chain.stages import TRAIN, Chain
from polyhead.launch.chain.synthetic import SyntheticPairs
from polyhead.train.config import Config
from polyhead.train.storage.model_folder import ModelMetadata, count_weights, find_model
from polyhead.train.storage.stages import BACKWARD, EXPORT
from polyhead.train.task_config import updated
from polyhead.train.trainer.plan import Plan

_BYTES_IN_TOKEN = 4
# With a beam of 1, decoding a token takes about this many times as long as training the same model on one. Each further
# hypothesis adds the second figure. Both were checked on small models on a CPU.
_DECODING, _HYPOTHESIS = 1.0, 0.4
_COMPARED_TOKENS = 60_000  # The comparison translates about this much with the teacher.

Planned = tuple[Config, Plan]


def plan_stages(chain: Chain, plan: Callable[[Config], Planned]) -> tuple[dict[str, float], Planned]:
    """Return the seconds that each stage takes from its start, and the plan of the run's own training."""
    final = chain.runs[TRAIN]
    if not all(stages.is_finished(chain, name) for name in chain.synthetic):
        stand_ins = [entry for pairs in chain.synthetic.values() for entry in _stand_ins(pairs)]
        final = updated(final, "data", train=[*chain.given.data.corpora("train"), *stand_ins], mixture=None)
    planned = {name: plan(config) for name, config in (chain.runs | {TRAIN: final}).items()}
    seconds = {name: found.steps * found.step_seconds for name, (_, found) in planned.items()}
    for name, pairs in chain.synthetic.items():
        is_trained_here = pairs.side == "target" and BACKWARD in planned
        config, found = planned[BACKWARD if is_trained_here else TRAIN]
        folders = [] if is_trained_here else [find_model(Path(model)) for model in pairs.models]
        beam = ModelMetadata.load(folders[0]).decode.beam if pairs.side == "source" else 1
        size = sum(map(count_weights, folders)) / found.parameters or 1
        pace = size * found.step_seconds / config.train.batch_tokens * (_DECODING + _HYPOTHESIS * (beam - 1))
        seconds[name] = pace * sum(len(text.encode()) / _BYTES_IN_TOKEN + 1 for text in pairs.texts())
        seconds |= {EXPORT: pace * _COMPARED_TOKENS} if pairs.side == "source" else {}
    return {name: seconds[name] for name in chain.names}, planned[TRAIN]


def _stand_ins(pairs: SyntheticPairs) -> list[Entry]:
    """Return corpora of about the size of the pairs to come: the real ones, and the monolingual text on both sides."""
    name = getattr(pairs.data.monolingual, pairs.side)
    real = pairs.data.corpora("train") if pairs.side == "source" else []
    entries = [*real, *[Entry(source=name, target=name)] * bool(name)]
    return [entry.model_copy(update={"synthetic": True}) for entry in entries]
