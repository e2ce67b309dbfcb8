"""Write a model in another library's format, with its tokenizer and a model card, to run without Polyhead."""

import argparse
import importlib
import logging
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.console import flags
from polyhead.launch.console.outputs import check_free, output_file, output_folder

if TYPE_CHECKING:
    from polyhead.train.storage.model_folder import StoredModel

log = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("polyhead export", description=__doc__)
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help=flags.MODEL_HELP)
    add("--format", required=True, choices=["ctranslate2", "huggingface", "argos"])
    add("--precision", default="fp32", choices=["fp32", "fp16", "int8"], help="of the weights (default: fp32)")
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="a new or empty folder; for argos, a new file")
    options = parser.parse_args(arguments)
    if options.format != "argos":
        check_free(options.output)
    elif options.output.exists():
        raise InputError(f"{options.output} exists. Remove it, or choose another. Nothing was written.")
    from polyhead.train.exchange import trial
    from polyhead.train.models.seq2seq import Seq2Seq
    from polyhead.train.storage.final_model import scores_of
    from polyhead.train.storage.model_folder import TRANSLATION, StoredModel, find_model

    source = find_model(options.model.expanduser())
    stored = StoredModel.load(source, tasks=None)
    results = scores_of(source)
    if options.format == "ctranslate2" and not isinstance(stored.model, Seq2Seq):
        task = stored.metadata.task
        raise InputError(
            f"the export to CTranslate2 takes encoder-decoders, and {options.model} is for the task {task}."
        )
    if options.format == "argos":
        _write_package(stored, source, options, results)
        return 0
    exporter = importlib.import_module(f"polyhead.train.exchange.to_{options.format}")
    with output_folder(options.output) as folder:
        exporter.export(stored, folder, options.precision, results)
        if stored.metadata.task == TRANSLATION:
            trial.check(stored, source, lambda: trial.card_code(folder), exact=options.precision == "fp32")
    log.info("%s shows how to use the export", options.output / "README.md")
    return 0


def _write_package(stored: "StoredModel", source: Path, options: argparse.Namespace, results: dict[str, Any]) -> None:
    """Write an Argos package, which is a zip of one folder."""
    from polyhead.train.exchange import to_argos, trial

    with tempfile.TemporaryDirectory(prefix="polyhead-argos-") as scratch, output_file(options.output) as file:
        folder, texts = Path(scratch), trial.validation_sources(source, to_argos.FITTED_ON)
        name = to_argos.export(stored, folder, options.precision, results, texts)
        trial.check(stored, source, lambda: to_argos.as_argos(folder), exact=False)
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as package:
            for path in sorted(folder.rglob("*")):
                package.write(path, Path(name, path.relative_to(folder)))
    log.info("wrote %s, for Argos's package.install_from_path", options.output)
