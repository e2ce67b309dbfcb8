"""Make the inputs and labels for masked language modelling and next-sentence prediction (Devlin et al., 2019)."""

from collections.abc import Iterator

import numpy as np

from polyhead.data_pipeline.batch import IGNORE
from polyhead.data_pipeline.examples import Examples, Field
from polyhead.data_pipeline.transforms.segments import Texts
from polyhead.data_pipeline.vocab import Vocabulary

FOLLOWS, STRANGER = 0, 1  # These are IsNext and NotNext in next-sentence prediction, as BERT numbers them.

# These fractions of the chosen tokens become [MASK] and a random token. The others stay as they are.
_MASKED, _REPLACED = 0.8, 0.1
_LENGTH_SLACK = 8  # Up to this many tokens of random jitter are added when a negative is matched by length.


class Masking:
    """This transform picks a fraction `rate` of each sequence's tokens for the model to predict, and corrupts them."""

    def __init__(self, vocabulary: Vocabulary, rate: float) -> None:
        self._specials, self._rate = vocabulary.specials, rate
        self._ordinary = np.setdiff1d(np.arange(len(vocabulary), dtype=np.int32), self._specials.ids)

    def __call__(self, text: Field, rng: np.random.Generator) -> tuple[Field, Field]:
        """Return the corrupted tokens and the labels.

        A label is IGNORE except at the positions to predict, of which each sequence has at least one.
        """
        tokens, owners = text.tokens, np.repeat(np.arange(len(text.lengths)), text.lengths)
        is_special = (tokens == self._specials.start) | (tokens == self._specials.separator)
        wanted = np.maximum(1, np.round(self._rate * np.bincount(owners[~is_special], minlength=len(text.lengths))))
        # This shuffles the tokens within each sequence, and puts [CLS] and [SEP] last.
        order = np.lexsort((rng.random(len(tokens)) + is_special, owners))
        chosen = order[np.arange(len(tokens)) - text.offsets[owners] < wanted[owners]]

        labels, corrupted, draws = np.full_like(tokens, IGNORE), tokens.copy(), rng.random(len(chosen))
        labels[chosen] = tokens[chosen]
        corrupted[chosen[draws < _MASKED]] = self._specials.mask
        replaced = chosen[draws >= 1 - _REPLACED]
        corrupted[replaced] = rng.choice(self._ordinary, len(replaced))
        return Field(corrupted, text.lengths), Field(labels, text.lengths)


def pairs(passages: Examples, room: int, rng: np.random.Generator) -> Iterator[tuple[Texts, int]]:
    """Yield a pair of segments and its next-sentence label for each passage. A pair has at most `room` tokens.

    Each passage is cut between two of its sentences, and half of the second segments are replaced by a run from another
    passage. That run has whole sentences and about the same length, so only its content gives it away. A passage of one
    sentence, or for which the others have no run that fits, stays whole and has the label IGNORE.
    """
    tokens, sentences = passages["tokens"].tokens, passages["sentences"]
    borders = np.concatenate([[0], np.cumsum(sentences.tokens)])
    owners = np.repeat(np.arange(len(passages)), sentences.lengths)
    firsts, limits = np.arange(len(owners)), sentences.offsets[owners + 1]
    for number, (first, stop) in enumerate(zip(sentences.offsets[:-1], sentences.offsets[1:], strict=True)):
        start, cut, end = borders[[first, rng.integers(first + 1, stop) if stop - first > 1 else stop, stop]]
        # From each sentence of the pack, find the run within its passage that comes nearest to the wanted length.
        after = borders.searchsorted(borders[:-1] + end - cut)
        ends = borders[np.clip([after - 1, after], firsts + 1, limits)]
        misfit = np.abs(ends - borders[:-1] - (end - cut)) + rng.uniform(0, _LENGTH_SLACK, ends.shape)
        misfit[(owners == number) | (ends - borders[:-1] > room - (cut - start))] = np.inf
        which, other = np.unravel_index(misfit.argmin(), misfit.shape)
        if cut == end or np.isinf(misfit[which, other]):
            yield [tokens[start:end].tolist()], IGNORE
        elif rng.random() < 0.5:
            yield [tokens[start:cut].tolist(), tokens[cut:end].tolist()], FOLLOWS
        else:
            yield [tokens[start:cut].tolist(), tokens[borders[other] : ends[which, other]].tolist()], STRANGER
