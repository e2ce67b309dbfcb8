"""Write a model in another library's format, with its tokenizer and a model card, to run without Polyhead."""

import argparse
import importlib
import logging
from collections.abc import Sequence
from pathlib import Path

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.console import flags
from polyhead.launch.console.outputs import check_free, output_folder

log = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("polyhead export", description=__doc__)
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help=flags.MODEL_HELP)
    add("--format", required=True, choices=["ctranslate2", "huggingface"])
    add("--precision", default="fp32", choices=["fp32", "fp16", "int8"], help="of the weights (default: fp32)")
    flags.add_output(parser, "DIR")
    options = parser.parse_args(arguments)
    check_free(options.output)
    from polyhead.train.models.seq2seq import Seq2Seq
    from polyhead.train.storage.final_model import scores_of
    from polyhead.train.storage.model_folder import StoredModel, find_model

    source = find_model(options.model.expanduser())
    stored = StoredModel.load(source, tasks=None)
    results = scores_of(source)
    if options.format == "ctranslate2" and not isinstance(stored.model, Seq2Seq):
        task = stored.metadata.task
        raise InputError(
            f"the export to CTranslate2 takes encoder-decoders, and {options.model} is for the task {task}."
        )
    exporter = importlib.import_module(f"polyhead.train.exchange.to_{options.format}")
    with output_folder(options.output) as folder:
        exporter.export(stored, folder, options.precision, results)
    log.info("%s shows how to use the export", options.output / "README.md")
    return 0
