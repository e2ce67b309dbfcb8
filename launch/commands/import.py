"""Turn a Hugging Face Marian model, such as one of OPUS-MT, into a model folder: to translate, or to train on."""

import argparse
import logging
from collections.abc import Sequence

from polyhead.launch.commands import flags
from polyhead.launch.commands.outputs import check_free, output_folder

log = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("polyhead import", description=__doc__)
    parser.add_argument("name", metavar="HUB_NAME_OR_DIR", help="such as Helsinki-NLP/opus-mt-en-de")
    flags.add_output(parser, "DIR")
    for side in ("source", "target"):
        parser.add_argument(f"--{side}-lang", metavar="L", help="(default: what the model's tokenizer says)")
    options = parser.parse_args(arguments)
    check_free(options.output)
    from polyhead.train.exchange import from_marian
    from polyhead.train.exchange.hub import Repository
    from polyhead.train.model_folder import save_model

    stored = from_marian.read(Repository(options.name), options.source_lang, options.target_lang)
    about = stored.description
    with output_folder(options.output) as folder:
        save_model(folder, about, stored.model.state_dict(), stored.vocabulary)
    log.info("%s translates %s to %s", options.output, about.source_lang, about.target_lang)
    return 0
