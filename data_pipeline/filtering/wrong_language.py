"""Find the sentences of one side of a corpus that are in another language than the rest.

Two judges must agree. The side's own subword frequencies are quick and know any language, but also find names and
jargon unusual. py3langid then reads the few unusual sentences, and must clearly prefer a language that the side is not
usually taken for. So the side's own language need not be one that py3langid knows.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from polyhead.data_pipeline.examples import Field
from polyhead.data_pipeline.text.languages import language_scores, primary

_LABELLED = 3000  # py3langid labels this many sentences of the sample.
_USUAL = 0.9  # A sentence is unusual if it is harder to predict than this share of the side's own.
_MARGIN = 3.0  # This is in py3langid's calibrated nats. A name or a borrowed word stays below it.
_FEWEST = 10  # A label needs this many sentences to count as a name for the side's language.


class LanguageCheck:
    """This check is fitted to a sample of one side, which is in random order."""

    def __init__(self, texts: Sequence[str], tokens: Field, vocab_size: int, language: str) -> None:
        labels = np.array([max(found, key=found.__getitem__) for found in map(language_scores, texts[:_LABELLED])])
        seen = Counter(labels.tolist())
        is_known = seen[primary(language)] >= len(labels) / 10
        main = primary(language) if is_known else seen.most_common(1)[0][0]
        owners = np.repeat(np.arange(len(labels)), tokens.lengths[: len(labels)])
        counted = (labels == main) & (np.arange(len(labels)) % 4 > 0)  # The others show how new text fares.
        counts = np.bincount(tokens.tokens[: len(owners)][counted[owners]], minlength=vocab_size) + 0.1
        self._costs = -np.log(counts / counts.sum())
        costs = self._cost(texts, tokens)[: len(labels)]
        self._limit = np.quantile(costs[(labels == main) & ~counted] if seen[main] >= 100 else costs, _USUAL)
        alike = (label for label in seen if seen[label] >= _FEWEST and np.median(costs[labels == label]) <= self._limit)
        self._own = {main, primary(language), *(() if is_known else alike)}

    def _cost(self, texts: Sequence[str], tokens: Field) -> np.ndarray:
        """Return each text's nats for a character under the side's subword frequencies."""
        sums = np.diff(np.concatenate([[0], self._costs[tokens.tokens].cumsum()])[tokens.offsets])
        return sums / np.fromiter(map(len, texts), float, len(texts)).clip(1)

    def foreign(self, texts: Sequence[str], tokens: Field) -> np.ndarray:
        """Return a mask of the texts that are in another language."""
        found = self._cost(texts, tokens) > self._limit
        for index in np.flatnonzero(found).tolist():
            scores = language_scores(texts[index])
            own = max(scores[label] for label in self._own if label in scores)
            found[index] = max(scores.values()) - own > _MARGIN
        return found
