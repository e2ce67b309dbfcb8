"""Know which model serves each pair of languages, under the codes that LibreTranslate's clients use."""

import math
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from polyhead.data_pipeline.directions import closest, stated
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.text.languages import english_name, language_scores, primary, standard_tag
from polyhead.train.inference.text_to_text import TextToText
from polyhead.train.inference.translator import Translator

_DETECTED = 2000  # A language is detected from this many characters.


class Directory:
    """A directory lists the directions of some models, which are given by their names."""

    def __init__(self, models: Mapping[str, TextToText]) -> None:
        self._served: dict[tuple[str, str], tuple[str, str, str]] = {}
        self._models, tag = models, cache(standard_tag)
        for name, model in models.items():
            for source, target in Translator(model).directions:
                if not (stated(source) and stated(target)):
                    raise InputError(f"{name} does not state its languages. Set them in its config.json.")
                first = self._served.setdefault((tag(source), tag(target)), (name, source, target))[0]
                if first != name and not (model.metadata.directions or models[first].metadata.directions):
                    raise InputError(f"{first} and {name} both translate {source} to {target}. Serve one of them.")
        self.codes = list(dict.fromkeys(code for pair in self._served for code in pair))
        self._toward = cache(lambda name, source, target: self._models[name].toward(source, target))

    @property
    def first(self) -> tuple[str, str]:
        return next(iter(self._served))

    def listed(self) -> list[dict[str, Any]]:
        return [
            {"code": code, "name": english_name(code), "targets": [t for s, t in self._served if s == code]}
            for code in self.codes
        ]

    def code(self, asked: str) -> str:
        """Return the served language that a client's code stands for, as `de` does for `de-AT`."""
        if found := asked if asked in self.codes else len(asked) < 40 and closest(asked, self.codes):
            return found
        raise InputError(f"{asked[:40]} is not supported")

    def model(self, source: str, target: str) -> TextToText:
        if (source, target) not in self._served:
            raise InputError(
                f"{english_name(target)} ({target}) is not available as a target language from "
                f"{english_name(source)} ({source})"
            )
        return self._toward(*self._served[source, target])

    def sources(self, target: str) -> list[str]:
        return [source for source, own in self._served if own == target] or self.codes

    def detected(self, text: str, among: Iterable[str] | None = None) -> list[dict[str, Any]]:
        """Return the served languages that a text may be in, likeliest first, each with its confidence in percent.

        The confidence is among all the languages that py3langid knows, and 0 for one that it does not.
        """
        scores = language_scores(text[:_DETECTED])
        best = max(scores.values())
        total = sum(math.exp(score - best) for score in scores.values())
        shares = {code: math.exp(scores.get(primary(code), -math.inf) - best) / total for code in among or self.codes}
        ranked = sorted(shares, key=lambda code: -shares[code])
        found = [{"confidence": float(round(100 * shares[code])), "language": code} for code in ranked]
        return found[:1] + [one for one in found[1:] if one["confidence"]]

    def warm_up(self) -> None:
        """Translate a sentence with each model, so that no request waits for what is loaded at first use."""
        for served in {served[0]: served for served in self._served.values()}.values():
            Translator(model := self._toward(*served)).translate(["Hello."])
            model.load_fallback()
        language_scores("Hello.")
