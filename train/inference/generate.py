"""Generate a language model's continuation of a prompt, as a stream of text."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.train.search.sampling import Sampler

_LOOKBACK = 8  # This many tokens are decoded again with each new one, since a subword's text depends on its place.


@torch.inference_mode()
def continuation(
    read: Callable[[Sequence[int]], Tensor],
    vocabulary: Vocabulary,
    prompt: Sequence[int],
    max_tokens: int,
    sampler: Sampler | None = None,
    seed: int | None = None,
) -> Iterator[str]:
    """Yield the text as it is generated, until EOS or `max_tokens`. Without a `sampler`, decoding is greedy.

    `read` takes the text's next tokens, and returns the logits of the one after them.
    """
    eos, rng = vocabulary.specials.end, np.random.default_rng(seed)
    banned = [number for number in vocabulary.specials.ids if number != eos]
    tokens, unread = list(prompt), list(prompt) or [eos]
    emitted = len(tokens)
    for _ in range(max_tokens):
        logits = read(unread).float().cpu()
        logits[banned] = -torch.inf
        uniform = torch.tensor([rng.random()], dtype=torch.float64)
        token = int(sampler.draw(logits[None] - logits.max(), uniform) if sampler else logits.argmax())
        if token == eos:
            break
        tokens += (unread := [token])
        # A character may span several byte tokens, so hold the text back until it is complete.
        if not (text := _text(vocabulary, tokens, emitted)).endswith("\ufffd"):
            yield text
            emitted = len(tokens)
    if emitted < len(tokens):
        yield _text(vocabulary, tokens, emitted)


def _text(vocabulary: Vocabulary, tokens: list[int], start: int) -> str:
    """Return the text that the tokens from `start` on add to those before them."""
    first = max(0, start - _LOOKBACK)
    return vocabulary.decode(tokens[first:])[len(vocabulary.decode(tokens[first:start])) :]
