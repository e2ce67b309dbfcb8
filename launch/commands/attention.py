"""Draw what a model attends to while it translates a sentence, as one self-contained page."""

import argparse
from collections.abc import Sequence

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.commands import flags
from polyhead.launch.commands.outputs import output_file


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("polyhead attention", description=__doc__)
    parser.add_argument("model", metavar="MODEL", help=flags.MODEL_HELP)
    parser.add_argument("--text", required=True, help="the source sentence")
    parser.add_argument("--target", metavar="TEXT", help="a translation to follow (default: the model's own)")
    flags.add_output(parser, "PAGE.html")
    options = parser.parse_args(arguments)
    from polyhead.train.model_folder import StoredModel
    from polyhead.train.pages.attention import LONGEST, attention_page
    from polyhead.train.translating.answering import Answering, clean
    from polyhead.train.translating.lines import Line

    stored, source, target = StoredModel.load(options.model), clean(options.text), clean(options.target or "")
    if not source:
        raise InputError("--text is empty.")
    for flag, text, side in (("--text", source, "source"), ("--target", target, "target")):
        if (length := len(stored.vocabulary.encode([text], side)[0]) - 1) > LONGEST:
            raise InputError(f"{flag} has {length:,} tokens, and a page shows at most {LONGEST}.")
    if not target:
        answering = Answering([stored.model], stored.vocabulary, stored.description)
        whole = answering.options(split_sentences=False, max_source_length=LONGEST)
        target = next(answering.answers([Line(1, source)], whole)).translations[0].text
    with output_file(options.output) as output:
        output.write(attention_page(stored.model, stored.vocabulary, source, target).encode())
    return 0
