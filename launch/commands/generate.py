"""Continue a prompt with a language model. The prompt is printed, and then the text as it is written."""

import argparse
import logging
import math
from collections.abc import Sequence

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.console import flags
from polyhead.train.inference.limits import LONGEST_LINE, MOST_GENERATED

log = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("polyhead generate", description=__doc__)
    add = parser.add_argument
    add("model", metavar="MODEL", help=flags.MODEL_HELP)
    add("--prompt", default="", metavar="TEXT", help="default: none, which starts a new document")
    add("--max-tokens", type=int, default=100, metavar="N", help="the most to add (default: 100)")
    add("--temperature", type=float, default=1.0, metavar="T", help="0 is greedy (default: 1)")
    add("--top-k", type=int, metavar="K", help="draw from the K likeliest tokens")
    add("--top-p", type=float, default=1.0, metavar="P", help="draw from the likeliest tokens that add up to P")
    add("--seed", type=int, metavar="N", help="default: a new one each time")
    add("--device", metavar="D", help=flags.DEVICE_HELP)
    flags.add_precision(parser)
    options = parser.parse_args(arguments)
    for flag, holds, wish in (
        ("--max-tokens", 0 <= options.max_tokens <= MOST_GENERATED, f"0 or more, and at most {MOST_GENERATED:,}"),
        ("--prompt", len(options.prompt) <= LONGEST_LINE, f"at most {LONGEST_LINE:,} characters long"),
        ("--temperature", 0 <= options.temperature < math.inf, "0 or more"),
        ("--top-k", options.top_k is None or options.top_k > 0, "1 or more"),
        ("--top-p", 0 < options.top_p <= 1, "above 0 and at most 1"),
        ("--seed", options.seed is None or options.seed >= 0, "0 or more"),
        ("--prompt", options.prompt.encode(errors="ignore").decode() == options.prompt, "text in this locale"),
    ):
        if not holds:
            raise InputError(f"{flag} must be {wish}.")
    from polyhead.launch.console.loading import load_language_model
    from polyhead.train.inference.generate import continuation
    from polyhead.train.search.sampling import Sampler

    task, model = load_language_model(options.model, options.device, precision=options.precision)
    (prompt,) = task.vocabulary.tokenize([options.prompt])
    if len(prompt) > task.longest_prompt:
        log.warning(f"the prompt has {len(prompt):,} tokens, and the model reads only its last {task.longest_prompt:,}")
    sampler = Sampler(options.temperature, options.top_k, options.top_p) if options.temperature else None
    print(options.prompt, end="", flush=True)
    for text in continuation(task.reader(model), task.vocabulary, prompt, options.max_tokens, sampler, options.seed):
        print(text, end="", flush=True)
    print()
    return 0
