"""End a distillation: export the student in int8, and measure it beside its teacher."""

import logging
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from polyhead.data_pipeline.atomic import atomic_folder
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.launch.console.loading import load_fastest
from polyhead.launch.console.translation_job import model_digests
from polyhead.train.config import Config
from polyhead.train.exchange import to_ctranslate2
from polyhead.train.inference.evaluator import Evaluator
from polyhead.train.inference.lines import Line
from polyhead.train.inference.text_to_text import TextToText
from polyhead.train.monitoring.tracking import Tracker
from polyhead.train.storage import stages
from polyhead.train.storage.final_model import scores_of
from polyhead.train.storage.layout import WEIGHTS
from polyhead.train.storage.model_folder import StoredModel, count_weights, find_model
from polyhead.train.storage.run_folder import RunFolder

log = logging.getLogger(__name__)

_WARM_UP, _PROBED = 16, 100  # These many sentences are translated before the timing, and changed for robustness.
_LEAST_SECONDS = 1.0


def finish(config: Config, device: str) -> None:
    """Write the export and the comparison, unless those of this student exist."""
    run, student = config.run.path, [config.run.path / "model"]
    record, export = stages.load(run / stages.COMPARISON), run / stages.EXPORT
    if record.get("student") == (digests := model_digests(student)) and export.exists():
        return
    log.info("exporting the student, and measuring it beside its teacher")
    data, teachers = Dataset.open(config.data), [find_model(Path(name)) for name in config.train.teachers]
    split = "test" if "test" in data.splits else "valid"
    pairs = list(data.pairs(split))
    teacher, engine, precision = load_fastest([*map(str, teachers)], device)
    rows = [_row("teacher", teachers, teacher, f"{engine} {precision}", data, pairs)]
    for kind, bits in dict.fromkeys([(engine, precision), ("ctranslate2", "int8")]):
        model = TextToText.load(student, device, precision=bits, engine=kind)
        rows.append(_row("student", student, model, f"{kind} {bits}", data, pairs))

    check_export_is_free(run)
    stages.save(run / stages.COMPARISON, record | {"student": None, "rows": [], "split": split, "device": device})
    with atomic_folder(export, record.get("export", ())) as folder:
        to_ctranslate2.export(StoredModel.load(student[0]), folder, "int8", scores_of(student[0]))
        files = {path.name: path.stat().st_size for path in folder.iterdir()}
    rows[-1]["megabytes"] = sum(files.values()) / 1e6
    record = {"student": digests, "rows": rows, "split": split, "device": device, "export": sorted(files)}
    stages.save(run / stages.COMPARISON, record)
    tracker = Tracker(config, RunFolder(run).id(), {})
    tracker.summarize({f"{row['model']}/{row['engine']}/{key}": row[key] for row in rows for key in list(row)[2:]})
    tracker.close(0)


def check_export_is_free(run: Path) -> None:
    if (run / stages.EXPORT).exists() and not (run / stages.COMPARISON).exists():
        raise InputError(f"{run / stages.EXPORT} is not this run's. Move it. Nothing was overwritten.")


def _row(
    name: str, folders: Sequence[Path], model: TextToText, engine: str, data: Dataset, pairs: list[tuple[str, str]]
) -> dict[str, Any]:
    """Measure a model, or an ensemble, with its own search settings."""
    model, (sources, references) = model.toward(*data.languages), map(list, zip(*pairs, strict=True))
    options, lines = model.options(), [Line(*line) for line in enumerate(sources, 1)]
    list(model.answers(lines[:_WARM_UP], options))
    start, passes = time.perf_counter(), 0
    while time.perf_counter() - start < _LEAST_SECONDS or not passes:
        outputs, passes = [answer.translations[0].text for answer in model.answers(lines, options)], passes + 1
    speed = passes * len(lines) / (time.perf_counter() - start)

    def evaluator(count: int | None) -> Evaluator:
        settings: dict[str, Any] = {"metrics": ["bleu", "chrf"], "language": data.languages[1], "tokenize": None}
        return Evaluator([[text] for text in references[:count]], "", **settings, model=model, search={})

    scores = evaluator(None).scores(sources, outputs)
    logging.disable(logging.WARNING)  # The probes are meant to give trouble.
    try:
        probed = {row["input"]: row for row in evaluator(_PROBED).robustness(sources[:_PROBED])}
    finally:
        logging.disable(logging.NOTSET)
    kept = [row["shares"]["survive"] / 100 for row in probed.values() if "survive" in row["shares"]]

    def share(kind: str) -> float | None:
        return probed[kind]["bleu"] / probed["clean"]["bleu"] if kind in probed and probed["clean"]["bleu"] else None

    return {
        "model": name,
        "engine": engine,
        "beam": options.beam,
        "weights": sum(map(count_weights, folders)),
        "megabytes": sum((folder / WEIGHTS).stat().st_size for folder in folders) / 1e6,
        "sentences_per_s": speed,
        "bleu": scores["bleu"],
        "chrf": scores["chrf"],
        "capitals": share("UPPER CASE"),
        "typo": share("one typo"),
        "spans": statistics.mean(kept) if kept else None,
    }
