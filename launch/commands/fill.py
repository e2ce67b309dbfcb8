"""Show what BERT would put at each [MASK] of a text. Given two texts, it also predicts whether the second follows."""

import argparse
import sys
from collections.abc import Sequence

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.console import flags, ranking


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("polyhead fill", description=__doc__)
    parser.add_argument("model", metavar="MODEL", help=flags.MODEL_HELP)
    parser.add_argument("--text", required=True, help="such as 'Paris is the [MASK] of France.'")
    parser.add_argument("--next", metavar="TEXT", help="a second text, which may have masks too")
    ranking.add_flags(parser, top=5)
    flags.add_precision(parser)
    options = parser.parse_args(arguments)
    texts = [text.encode(errors="replace").decode() for text in (options.text, options.next) if text is not None]
    from polyhead.train.devices import find_device
    from polyhead.train.inference.fill_mask import MASK, MaskFiller

    filler = MaskFiller(options.model, find_device(options.device), options.precision)
    masks, follows = filler.logits(*texts)
    if not len(masks) and follows is None:
        more = ", and the model has no head for the next sentence" * (len(texts) > 1)
        raise InputError(f"the text has no {MASK}{more}.")
    for number, logits in enumerate(masks, 1):
        found = ranking.best(logits, options.top, filler.spelling)
        sys.stdout.buffer.write(ranking.line({"mask": number}, "token", found, options.json))
    if follows is not None:
        found = ranking.best(follows, 2, ("follows", "unrelated").__getitem__)
        sys.stdout.buffer.write(ranking.line({"pair": "next"}, "label", found, options.json))
    return 0
