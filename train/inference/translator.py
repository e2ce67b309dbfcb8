"""This module defines `Translator`, the Python API for translating with a trained model."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations, repeat, zip_longest
from typing import Any

from polyhead.data_pipeline.errors import InputError
from polyhead.train.inference.lines import Answer, Line, Translation, log_warnings
from polyhead.train.inference.options import Options
from polyhead.train.inference.text_to_text import TextToText


class Translator:
    """A translator translates and scores texts with a trained model. Make one with `Translator.load`.

    The keyword options of its methods are the flags of `polyhead translate`, such as `beam`, `alpha` and `top_k`. They
    default to the `decode` settings of the run that trained the model. Warnings go to the logger `polyhead`.
    """

    def __init__(self, answering: TextToText) -> None:
        self._text_to_text = answering

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *others: str | os.PathLike[str],
        device: str | None = None,
        precision: str = "fp32",
        engine: str = "torch",
        shortlist: str | os.PathLike[str] | None = None,
        source_lang: str | None = None,
        target_lang: str | None = None,
    ) -> "Translator":
        """Load a model from a run folder, a checkpoint or a model folder. Several paths make an ensemble.

        The device defaults to a GPU if there is one. `precision` is fp32, bf16 or fp16. The `engine` ctranslate2
        is faster on a CPU, and also has int8. It is faster still with `shortlist`, the path of the training corpus.
        `source_lang` and `target_lang` choose a direction of a multilingual model, here or in any one call.
        """
        model = TextToText.load([path, *others], device, precision=precision, engine=engine, shortlist=shortlist)
        return cls(model.toward(source_lang, target_lang))

    @property
    def directions(self) -> list[tuple[str, str]]:
        """Return the source and target language of each direction that the model translates."""
        metadata = self._text_to_text.metadata
        if found := metadata.directions:
            return list(permutations(found.codes, 2)) or [(one.source, one.target) for one in found.listed]
        return [(metadata.source_lang, metadata.target_lang)]

    def translate(self, texts: Iterable[str], **options: Any) -> list[str]:
        """Return one line for each text, in order. A blank text gets an empty line.

        A text past a limit raises an InputError before any is translated.
        """
        return list(self._best(texts, options, lazy=False))

    def stream(self, texts: Iterable[str], **options: Any) -> Iterator[str]:
        """Translate lazily and in bounded memory, reading at most 2,000 texts ahead.

        A text past a limit raises an InputError once all before it have been yielded. None after it has been read, so
        another call can go on with the same iterator.
        """
        return self._best(texts, options, lazy=True)

    def nbest(self, texts: Iterable[str], n: int, **options: Any) -> list[list[Translation]]:
        """Return up to `n` scored translations for each text: the best first, or `n` samples if sampling."""
        return [answer.translations for answer in self._answers(texts, False, nbest=n, **options)]

    def score(
        self,
        sources: Iterable[str],
        targets: Iterable[str],
        *,
        alpha: float | None = None,
        penalty: str | None = None,
        batch_tokens: int | None = None,
        source_lang: str | None = None,
        target_lang: str | None = None,
    ) -> list[float]:
        """Return each target's log-probability given its source. With `alpha`, it is divided by the length penalty."""
        sources, targets = list(_not_a_string(sources, "sources")), list(_not_a_string(targets, "targets"))
        if len(sources) != len(targets):
            raise InputError(f"there are {len(sources):,} sources and {len(targets):,} targets.")
        checked = self._text_to_text.options(alpha=alpha or 0, penalty=penalty, batch_tokens=batch_tokens)
        return list(
            self._text_to_text.toward(source_lang, target_lang).scores(zip(sources, targets, strict=True), checked)
        )

    def _best(self, texts: Iterable[str], options: dict[str, Any], *, lazy: bool) -> Iterator[str]:
        if "nbest" in options:
            raise InputError("this gives one translation for each text. For lists, call nbest(texts, n).")
        return (answer.translations[0].text for answer in self._answers(texts, lazy, **options))

    def _answers(
        self,
        texts: Iterable[str],
        lazy: bool,
        /,
        prefixes: Iterable[str] | None = None,
        terms: Iterable[Sequence[str]] | None = None,
        source_lang: str | None = None,
        target_lang: str | None = None,
        **options: Any,
    ) -> Iterator[Answer]:
        prefixed = _zip_checked(_not_a_string(texts, "texts"), prefixes, "", "prefixes")
        lines = (
            Line(number, text, prefix or "", list(_not_a_string(required or (), "each text's terms")))
            for number, ((text, prefix), required) in enumerate(_zip_checked(prefixed, terms, (), "terms"), 1)
        )
        model = self._text_to_text.toward(source_lang, target_lang)
        checked = model.options(**options)
        if lazy:
            return log_warnings(model.answers(self._until_refused(lines, checked), checked))
        model.check(every := list(lines), checked)
        return log_warnings(model.answers(every, checked))

    def _until_refused(self, lines: Iterable[Line], options: Options) -> Iterator[Line | None]:
        for line in lines:
            if refusal := self._text_to_text.refusal(line, options):
                yield None  # This has the lines so far translated and yielded, before the error ends the stream.
                raise InputError(f"line {line.number:,} {refusal}.")
            yield line


def _not_a_string(items: Iterable[Any], name: str) -> Iterable[Any]:
    """Refuse a single string where a list is expected, since it would be read one character at a time."""
    if isinstance(items, str):
        raise TypeError(f"{name} must be a list, not one text")
    return items


def _zip_checked(
    texts: Iterable[Any], extras: Iterable[Any] | None, default: Any, name: str
) -> Iterator[tuple[Any, Any]]:
    """Pair each text with its entry of `extras`, or with `default` if that is None. Unequal lengths are refused."""
    if extras is None:
        yield from zip(texts, repeat(default))
        return
    for pair in zip_longest(texts, _not_a_string(extras, name), fillvalue=...):
        if ... in pair:
            raise InputError(
                f"{name} must have one entry for each text, but has {'more' if pair[0] is ... else 'fewer'}."
            )
        yield pair
