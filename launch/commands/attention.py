"""Draw what a model attends to while it translates a sentence, as one self-contained page."""

import argparse
from collections.abc import Sequence

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.console import flags
from polyhead.launch.console.outputs import output_file
from polyhead.train.inference.limits import LONGEST_LINE
from polyhead.train.inference.lines import Line, log_warnings


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("polyhead attention", description=__doc__)
    parser.add_argument("model", metavar="MODEL", help=flags.MODEL_HELP)
    parser.add_argument("--text", required=True, help="the source sentence")
    parser.add_argument("--target", metavar="TEXT", help="a translation to follow (default: the model's own)")
    flags.add_output(parser, "PAGE.html")
    flags.add_precision(parser)
    options = parser.parse_args(arguments)
    if max(len(options.text), len(options.target or "")) > LONGEST_LINE:
        raise InputError(f"--text and --target can have at most {LONGEST_LINE:,} characters.")
    from polyhead.train.devices import find_device
    from polyhead.train.inference.precision import placed, without_overflow
    from polyhead.train.inference.text_to_text import TextToText, clean
    from polyhead.train.pages.attention import LONGEST, attention_page
    from polyhead.train.storage.model_folder import StoredModel

    stored, source, target = StoredModel.load(options.model), clean(options.text), clean(options.target or "")
    if stored.metadata.directions and stored.metadata.directions.marking != "tag":
        raise InputError("the page cannot show a model that takes language codes or prompts, such as NLLB or T5.")
    if not source:
        raise InputError("--text is empty.")
    for flag, text, side in (("--text", source, "source"), ("--target", target, "target")):
        if (length := len(stored.vocabulary.encode([text], side)[0]) - 1) > LONGEST:
            raise InputError(f"{flag} has {length:,} tokens, and a page shows at most {LONGEST}.")
    model, vocabulary = placed(stored.model, find_device("cpu"), options.precision), stored.vocabulary
    if not target:
        translator = TextToText([model], vocabulary, stored.metadata)
        bound = min(stored.metadata.decode.max_length or 0, LONGEST) or None  # A page grows with its square.
        unsplit = translator.options(split_sentences=False, max_source_length=LONGEST, max_length=bound)
        (answer,) = log_warnings(translator.answers([Line(1, source)], unsplit))
        target = answer.translations[0].text
    pair = vocabulary.encode([source], "source"), vocabulary.encode([target], "target")
    # The scores are computed only to show an overflow, which the page itself would draw as blank weights.
    page, _ = without_overflow(model, lambda m: (attention_page(m, vocabulary, source, target), m.forced(*pair)))
    with output_file(options.output) as output:
        output.write(page.encode())
    return 0
