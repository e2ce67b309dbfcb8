"""Read a Hugging Face model and its tokenizer into a model folder, to use or to train on."""

import argparse
import logging
from collections.abc import Sequence

from polyhead.launch.console import flags
from polyhead.launch.console.outputs import check_free, output_folder

log = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("polyhead import", description=__doc__)
    parser.add_argument("name", metavar="HUB_NAME_OR_DIR", help="such as Helsinki-NLP/opus-mt-en-de")
    flags.add_output(parser, "DIR")
    for side in ("source", "target"):
        parser.add_argument(f"--{side}-lang", metavar="L", help="(default: what the model's tokenizer says)")
    options = parser.parse_args(arguments)
    check_free(options.output)
    from polyhead.train.exchange import from_huggingface
    from polyhead.train.exchange.hub import Repository
    from polyhead.train.storage.model_folder import save_model

    stored = from_huggingface.read(Repository(options.name))
    languages = {key: value for key in ("source_lang", "target_lang") if (value := getattr(options, key))}
    metadata = stored.metadata.model_copy(update=languages)
    if metadata.directions and languages:  # These become its default direction.
        metadata.directions.choose(options.source_lang, options.target_lang)
    with output_folder(options.output) as folder:
        save_model(folder, metadata, stored.model.state_dict(), stored.vocabulary)
    if metadata.task != "translation":
        log.info("%s is a model for the task %s", options.output, metadata.task)
    elif metadata.directions and (metadata.directions.listed or metadata.directions.codes):
        log.info("%s takes --from and --to. %s.", options.output, metadata.directions.describe())
    elif metadata.directions:
        log.info("%s names no direction that it translates. Fine-tune it with train.init_from.", options.output)
    elif "und" in (metadata.source_lang, metadata.target_lang):
        log.warning("the model does not name its languages; give --source-lang and --target-lang for the right BLEU")
    else:
        log.info("%s translates %s to %s", options.output, metadata.source_lang, metadata.target_lang)
    return 0
