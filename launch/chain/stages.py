"""Expand a config into its stages, and run them in order.

A stage keeps its own progress in its folder, so the chain has no state: the same command passes over what is finished.
"""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from polyhead.data_pipeline.config import AUTO, Entry
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.kinds.pairs import Monolingual, PairData, Phase
from polyhead.launch.chain.synthetic import SyntheticPairs
from polyhead.launch.config import load_config
from polyhead.launch.multirun.sweep import SweepRun
from polyhead.train.config import Config
from polyhead.train.distributed import stopping
from polyhead.train.storage.run_folder import RunFolder
from polyhead.train.storage.stages import BACK_TRANSLATED, BACKWARD, DISTILLED, EXPORT
from polyhead.train.task_config import updated

if TYPE_CHECKING:
    from polyhead.train.distributed.ranks import Ranks

log = logging.getLogger(__name__)

TRAIN = "train"
NAMES = (BACKWARD, BACK_TRANSLATED, DISTILLED, TRAIN, EXPORT)
_BACKWARD_SHARE = 0.25  # of `train.max_minutes`
_TEMPERATURE = 2.0  # Real and back-translated pairs are sampled by the square roots of their sizes.
_REAL_FROM = 0.97  # From this share of the budget on, only real pairs are trained on. A longer end overfits them.
_OF_A_FIRST_MODEL = ("train.init_from", "train.freeze", "train.lora_rank", "data.trim_vocabulary", "data.related")


@dataclass(frozen=True)
class Chain:
    """A chain holds the stages of one run. That of an ordinary run has only its training."""

    given: Config  # as the user set it, with the real pairs alone
    runs: dict[str, Config]  # the stages that train
    synthetic: dict[str, SyntheticPairs]  # the stages that translate

    @classmethod
    def of(cls, member: SweepRun) -> "Chain":
        config = member.config
        if not config.has_stages:
            return cls(config, {TRAIN: config}, {})
        data, path = cast(PairData, config.data), config.run.path
        config = updated(config, "train", teacher=[_stored(name, data) for name in config.train.teachers] or None)
        runs, synthetic, final = {}, {}, config
        if data.monolingual.target:
            if not (model := data.monolingual.backward_model):
                runs[BACKWARD], final = _backward(member), _with_minutes(config, 1 - _BACKWARD_SHARE)
            models = [_stored(model, data) if model else str(path / BACKWARD / "model")]
            synthetic[BACK_TRANSLATED] = SyntheticPairs(path / BACK_TRANSLATED, models, data, "target", config.run.seed)
        if config.train.teachers:
            synthetic[DISTILLED] = SyntheticPairs(path / DISTILLED, config.train.teachers, data, "source", 0)
        return cls(config, runs | {TRAIN: with_corpora(final, [s.entry for s in synthetic.values()])}, synthetic)

    @property
    def names(self) -> list[str]:
        own = [*self.runs, *self.synthetic, *[EXPORT] * (DISTILLED in self.synthetic)]
        return [name for name in NAMES if name in own]

    def is_past(self, name: str) -> bool:
        """Tell whether a stage's work is in use, so that a larger budget must not change it."""
        return name == BACKWARD and bool(self.synthetic[BACK_TRANSLATED].record())

    def run(self, ranks: "Ranks", only: str | None = None) -> dict[str, Any] | None:
        """Run every stage, or `only` one, and return the results of the run's own training if that was among them."""
        from polyhead.launch.chain import checks, comparison
        from polyhead.train.trainer.run import run

        if only not in (None, *self.names):
            raise InputError(f"this run has no stage {only}. Its stages are {', '.join(self.names)}.")
        path, results = self.given.run.path, None
        if self.synthetic:
            with ranks.watchdog.paused():
                ranks.on_rank_zero(lambda: checks.check(self.given, self.synthetic, starting=True))
        for number, name in enumerate(self.names, 1):
            if only not in (None, name) or ranks.on_rank_zero(lambda: self.is_past(name)):  # noqa: B023
                continue
            if self.synthetic:
                log.info("stage %d of %d: %s", number, len(self.names), name)
            if name in self.runs:
                results = run(self.runs[name], ranks, stop_folder=path)
            elif name in self.synthetic:
                _translate(self.synthetic[name], path, ranks)
            else:
                with ranks.watchdog.paused():
                    ranks.on_rank_zero(lambda: comparison.finish(self.runs[TRAIN], str(ranks.device)))
        return results if only in (None, TRAIN) else None


def _translate(pairs: SyntheticPairs, run: Path, ranks: "Ranks") -> None:
    from polyhead.train.devices import tune_host

    with ranks.watchdog.paused():
        if ranks.on_rank_zero(pairs.begin):
            return
    tune_host(ranks.device, ranks.on_these_cores)
    with ranks.watchdog.paused(), stopping.stop_requests(run, ranks.is_rank_zero) as is_requested:
        is_finished = pairs.make(ranks, lambda: is_requested() or (run / stopping.STOP).exists())
        is_finished &= not any(ranks.all_gather_object(is_requested()))
    if not is_finished:
        ranks.raise_on_all_ranks(stopping.Stopped(f"stopped at the stage {pairs.folder.name}"))


def with_corpora(config: Config, entries: Sequence[Entry]) -> Config:
    """Return the config with synthetic corpora after its real ones. With back-translation it ends on real pairs."""
    data = cast(PairData, config.data)
    weight = {"weight": sum(data.weights) / len(entries)} if data.weights else {}
    changes: dict[str, Any] = {"train": [*data.corpora("train"), *(e.model_copy(update=weight) for e in entries)]}
    if data.monolingual.target and not data.mixture and data.corpora("train"):
        changes["mixture"] = [Phase(until=_REAL_FROM), Phase(synthetic=False)]
        changes["temperature"] = _TEMPERATURE if data.temperature == 1 and not data.weights else data.temperature
    return updated(config, "data", **changes)


def _backward(member: SweepRun) -> Config:
    """Return the config of the backward model, which is the run's own with the real pairs reversed."""
    config = member.config
    if config.train.init_from:
        from polyhead.train.storage.model_folder import ModelMetadata

        origin = ModelMetadata.load(Path(cast(str, cast(PairData, config.data).vocabulary)))
        if not origin.directions:  # A model of one direction is no start for the opposite one.
            kept = [one for one in member.overrides if one.partition("=")[0].lstrip("+") not in _OF_A_FIRST_MODEL]
            config = load_config([*kept, "train.init_from=null"])
    data, path = cast(PairData, config.data), config.run.path
    sets: dict[str, Any] = {
        split: [e.model_copy(update={"reverse": not e.reverse, "tag": None}) for e in data.corpora(split)] or None
        for split in ("train", "valid", "test")
    }
    sets |= {"valid": sets["valid"] or AUTO, "general": None, "dir": str(path / BACKWARD / "data")}
    languages = {"source_lang": data.target_lang, "target_lang": data.source_lang}
    config = updated(config, "data", **sets, **languages, monolingual=Monolingual(), mixture=None)
    config = updated(config, "run", dir=str(path / BACKWARD))
    config = updated(config, "train", teacher=None, augmentation=0.0)  # It reads only clean text.
    config = updated(config, "decode", beam=1)
    name = config.wandb.name or path.resolve().name
    group = config.wandb.group or os.environ.get("WANDB_RUN_GROUP") or name
    config = updated(config, "wandb", name=f"{name}/{BACKWARD}", group=group, artifact=False)
    chosen = {key: why for key, why in config.chosen.items() if key != "train.augmentation"}
    return _with_minutes(config.model_copy(update={"chosen": chosen}), _BACKWARD_SHARE)


def _with_minutes(config: Config, share: float) -> Config:
    return updated(config, "train", max_minutes=config.train.max_minutes and share * config.train.max_minutes)


def _stored(name: str, data: PairData) -> str:
    """Return the folder of a model that is named as `train.init_from` names one."""
    from polyhead.train.trainer import published

    return str(published.imported(name, data.cache) if published.is_published(name) else Path(name).expanduser())


def is_finished(chain: Chain, name: str) -> bool:
    """Tell whether a stage before the run's own training needs no job."""
    if name in chain.synthetic:
        return "files" in chain.synthetic[name].record()
    return name == BACKWARD and (chain.is_past(name) or RunFolder(chain.runs[name].run.path).results() is not None)
