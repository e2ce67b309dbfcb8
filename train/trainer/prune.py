"""Prune attention heads from end to end: learn a gate for each, cut the closed ones, train on, and report on them."""

import logging
from collections.abc import Callable
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from polyhead.data_pipeline.atomic import atomic_folder
from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.train.config import Config
from polyhead.train.distributed.ranks import Ranks
from polyhead.train.inference.translator import Translator
from polyhead.train.pruning import surgery
from polyhead.train.pruning.gates import chance_open
from polyhead.train.pruning.roles import roles
from polyhead.train.scoring.metrics import Scorer
from polyhead.train.storage.layout import MODEL_FILES
from polyhead.train.storage.model_folder import StoredModel, save_model
from polyhead.train.storage.run_folder import INITIAL
from polyhead.train.trainer.run import run

log = logging.getLogger(__name__)

_STUDIED_PAIRS, _COUNTED_PACKS = 500, 10_000


def prune(gating: Config, recovery: Callable[[Path], Config], ranks: Ranks) -> tuple[Path, dict[str, Any]]:
    """Run both phases of pruning, and return the run folder of the pruned model and the report on the heads.

    `gating` configures the run that learns the gates. `recovery` maps the cut model's folder to the config of the run
    that trains it on. Both phases are ordinary runs, so the same call resumes either.
    """
    log.info("learning a gate for each head")
    run(gating, ranks)
    cut = gating.run.path.with_name("cut")
    ranks.on_rank_zero(lambda: _cut(gating.run.path, cut))
    log.info("training on without the closed heads")
    config = ranks.on_all_ranks(lambda: recovery(cut))
    results = run(config, ranks)
    with ranks.watchdog.paused():
        return config.run.path, ranks.on_rank_zero(lambda: _report(gating, config, results, ranks.device))


def _cut(gating: Path, folder: Path) -> None:
    """Write the gating run's model to `folder` as a translation model without its closed heads."""
    gated = StoredModel.load(gating, tasks=None)
    config, weights = surgery.cut(gated.model)
    metadata = gated.metadata.model_copy(update={"task": "translation", "options": {}, "model": config})
    with atomic_folder(folder, MODEL_FILES) as partial:
        save_model(partial, metadata, weights, gated.vocabulary)


def _report(gating: Config, recovery: Config, results: dict[str, Any], device: torch.device) -> dict[str, Any]:
    """Return the size and validation BLEU before and after pruning, and each original head's role and fate."""
    log.info("studying the heads of the original model")
    data, folder = Dataset.open(gating.data), gating.run.path / INITIAL
    original, gated = StoredModel.load(folder), StoredModel.load(gating.run.path, tasks=None).model
    sources, references = map(list, zip(*data.pairs("valid"), strict=True))
    translations = Translator.load(folder, device=str(device)).translate(sources, **recovery.decode.model_dump())
    bleu = Scorer([references], original.metadata.target_lang, ["bleu"]).summary(translations)["bleu"]

    counts = np.zeros(len(data.vocabulary), np.int64)
    for pack in islice(data.splits["train"], _COUNTED_PACKS):
        np.add.at(counts, pack["source"].tokens, 1)
    pairs = [
        pair for p in data.splits["valid"] for pair in zip(p["source"].tolist(), p["target"].tolist(), strict=True)
    ]
    studied, start = pairs[:: -(-len(pairs) // _STUDIED_PAIRS)], data.vocabulary.decoder_start
    found = roles(original.model.to(device), studied, torch.from_numpy(counts), start)

    kept, chances, heads = surgery.kept_heads(gated), chance_open(gated.log_alpha), []
    for name, own in found.items():
        stack, depth, *_ = name.split(".")
        for head, role in enumerate(own):
            heads.append(
                {
                    "attention": "cross" if name.endswith("cross_attention") else stack,
                    "layer": int(depth) + 1 if depth.isdecimal() else 1,
                    "head": head + 1,
                    "kept": name not in kept or head in kept[name],
                    "chance_open": float(chances[gated.places[name]][head]) if name in kept else None,
                    "role": role.name,
                    **asdict(role),
                }
            )
    models = original.model, StoredModel.load(recovery.run.path).model
    before, after = (sum(parameter.numel() for parameter in model.parameters()) for model in models)
    return {
        "before": {"parameters": before, "valid_bleu": bleu},
        "after": {"parameters": after, "valid_bleu": results["valid"]["bleu"]},
        "heads": heads,
    }
