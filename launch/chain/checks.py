"""Refuse before the first stage whatever a later one would refuse only after hours of work."""

from collections.abc import Mapping
from typing import cast

from polyhead.data_pipeline.directions import same_language, stated
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.imports import require
from polyhead.data_pipeline.inputs import remote
from polyhead.data_pipeline.kinds.pairs import PairData
from polyhead.data_pipeline.loading.dataset import check_mixture, local_folder
from polyhead.data_pipeline.prepare.preparation import Preparation
from polyhead.data_pipeline.shards import manifest
from polyhead.launch.chain import comparison
from polyhead.launch.chain.synthetic import SyntheticPairs
from polyhead.train.config import Config
from polyhead.train.distributed.stopping import STOPPED
from polyhead.train.inference.ct2 import conversion
from polyhead.train.inference.text_to_text import TextToText
from polyhead.train.storage.run_folder import RunFolder
from polyhead.train.storage.stages import BACKWARD

_ADVICE = "Nothing was overwritten."


def check(config: Config, synthetic: Mapping[str, SyntheticPairs], *, starting: bool, download: bool = True) -> None:
    """Raise `InputError` if the chain cannot be carried out. Only with `starting` is an earlier stop cleared away."""
    data, run = cast(PairData, config.data), RunFolder(config.run.path)
    if config.train.teachers:
        require("ctranslate2", "ctranslate2")
        conversion.check(config.model)
        comparison.check_export_is_free(run.path)
    for entry in data.corpora("train"):
        own = (entry.source_lang or "", entry.target_lang or "")[:: -1 if entry.reverse else 1]
        if not all(map(same_language, own, (data.source_lang, data.target_lang))):
            raise InputError(f"synthetic pairs are for one direction, and {entry.path or entry.source} has another.")
    if not data.corpora("train") and (
        data.monolingual.target or not (data.monolingual.source and data.corpora("valid"))
    ):
        alone = ", or else both data.monolingual.source and data.valid" * (not data.monolingual.target)
        raise InputError(f"set data.train to the real pairs{alone}.")
    check_mixture(data, len(data.corpora("train")) + len(synthetic))

    if run.has_begun():
        earlier = run.settings()
        had = [(earlier.get("data.monolingual") or {}).get("target"), earlier.get("train.teacher")]
        if [*map(bool, had)] != [bool(data.monolingual.target), bool(config.train.teachers)]:
            raise InputError(f"{run.path} holds an experiment with other stages. Choose another run.dir. {_ADVICE}")
    if starting and any((run.path / name).exists() for name in (BACKWARD, *synthetic)):
        (run.path / STOPPED).unlink(missing_ok=True)
    if not (waiting := [pairs for pairs in synthetic.values() if not pairs.record()]):
        return
    for pairs in waiting:
        pairs.check_text()
        if pairs.side == "source" or data.monolingual.backward_model:
            _check_models(pairs)
    if run.has_begun() or (not download and data.not_downloaded()):
        return
    if not remote.is_url(data.dir) and (local_folder(data.dir) / manifest.FILE).exists():
        raise InputError(f"{data.dir} holds shards without this run's synthetic pairs. Choose another data.dir.")
    if data.corpora("train") and not (run.path / STOPPED).exists():
        run.check(config, Preparation(data.model_copy(update={"mixture": None})).origin)


def _check_models(pairs: SyntheticPairs) -> None:
    metadata = TextToText.load(pairs.models, "cpu", ["translation"]).toward(*pairs.languages).metadata
    own = stated(metadata.source_lang), stated(metadata.target_lang)
    if not all(same_language(one, other) for one, other in zip(own, pairs.languages, strict=True) if one):
        raise InputError(f"{pairs.models[0]} translates {own[0]} to {own[1]}, and not {' to '.join(pairs.languages)}.")
