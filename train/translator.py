"""Translating text with a trained model."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat, zip_longest
from typing import Any

from polyhead.data_pipeline.errors import InputError
from polyhead.train.translating.answering import Answering
from polyhead.train.translating.lines import Answer, Line, Translation, warned


class Translator:
    """Make one with `Translator.load`.

    The keyword options of its methods are the flags of `polyhead translate`, such as `beam`, `alpha` and `top_k`.
    They default to the `decode` settings of the run that trained the model. Warnings go to the logger `polyhead`.
    """

    def __init__(self, answering: Answering) -> None:
        self._answering = answering

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *others: str | os.PathLike[str], device: str | None = None
    ) -> "Translator":
        """Each path is a run folder, a checkpoint or a model folder; several make an ensemble.

        The device is a GPU where there is one.
        """
        return cls(Answering.load([path, *others], device))

    def translate(self, texts: Iterable[str], **options: Any) -> list[str]:
        """One line for each text, in order; a blank text gets an empty one."""
        return list(self.stream(texts, **options))

    def stream(self, texts: Iterable[str], **options: Any) -> Iterator[str]:
        """As `translate`, but lazily and in bounded memory: it reads at most 2,000 texts ahead."""
        if "nbest" in options:
            raise InputError("this gives one translation for each text. For lists, call nbest(texts, n).")
        return (answer.translations[0].text for answer in self._answers(texts, **options))

    def nbest(self, texts: Iterable[str], n: int, **options: Any) -> list[list[Translation]]:
        """For each text up to `n` translations with their scores: the best first, or `n` samples."""
        return [answer.translations for answer in self._answers(texts, nbest=n, **options)]

    def score(
        self,
        sources: Iterable[str],
        targets: Iterable[str],
        *,
        alpha: float | None = None,
        penalty: str | None = None,
        batch_tokens: int | None = None,
    ) -> list[float]:
        """Each target's log-probability after its source. With `alpha`, it is divided by the length penalty."""
        sources, targets = list(_many(sources, "sources")), list(_many(targets, "targets"))
        if len(sources) != len(targets):
            raise InputError(f"there are {len(sources):,} sources and {len(targets):,} targets.")
        checked = self._answering.options(alpha=alpha or 0, penalty=penalty, batch_tokens=batch_tokens)
        return list(self._answering.scores(zip(sources, targets, strict=True), checked))

    def _answers(
        self,
        texts: Iterable[str],
        prefixes: Iterable[str] | None = None,
        terms: Iterable[Sequence[str]] | None = None,
        **options: Any,
    ) -> Iterator[Answer]:
        prefixed = _beside(_many(texts, "texts"), prefixes, "", "prefixes")
        lines = (
            Line(number, text, prefix or "", list(_many(required or (), "each text's terms")))
            for number, ((text, prefix), required) in enumerate(_beside(prefixed, terms, (), "terms"), 1)
        )
        return warned(self._answering.answers(lines, self._answering.options(**options)))


def _many(items: Iterable[Any], name: str) -> Iterable[Any]:
    if isinstance(items, str):
        raise TypeError(f"{name} must be a list, not one text")
    return items


def _beside(texts: Iterable[Any], extras: Iterable[Any] | None, default: Any, name: str) -> Iterator[tuple[Any, Any]]:
    if extras is None:
        yield from zip(texts, repeat(default))
        return
    for pair in zip_longest(texts, _many(extras, name), fillvalue=...):
        if ... in pair:
            raise InputError(
                f"{name} must have one entry for each text, but has {'more' if pair[0] is ... else 'fewer'}."
            )
        yield pair
