"""This module validates the decoding options of a call."""

from collections.abc import Mapping
from difflib import get_close_matches
from functools import cached_property
from itertools import chain
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeInt, PositiveInt, ValidationError

from polyhead.data_pipeline.errors import InputError
from polyhead.train.config import DecodeConfig
from polyhead.train.inference import limits
from polyhead.train.inference.glossary import Glossary


class Options(DecodeConfig):
    """The options are a model's `decode` settings, plus those that only a caller gives, such as for sampling."""

    nbest: PositiveInt | None = None
    sample: bool = False
    temperature: Annotated[float, Field(ge=0)] = 1.0
    top_k: NonNegativeInt = 0
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    seed: NonNegativeInt = 1
    glossary: dict[str, str] = {}
    batch_tokens: PositiveInt | None = None

    @classmethod
    def of(cls, defaults: DecodeConfig, given: Mapping[str, Any]) -> Self:
        """Merge the `given` options over the defaults, and raise InputError for bad ones. None means not given.

        Giving `temperature`, `top_k` or `top_p` implies sampling, and a temperature of 0 is greedy. Unless `beam` is
        given, it is 1 for sampling, and otherwise at least `nbest`.
        """
        given = {name: value for name, value in given.items() if value is not None}
        # If a given length bound conflicts with the model's opposite bound, the model's gives way.
        if isinstance(longest := given.get("max_length"), int) and 0 < longest < defaults.min_length:
            given.setdefault("min_length", longest)
        if isinstance(shortest := given.get("min_length"), int) and shortest > (defaults.max_length or shortest):
            given.setdefault("max_length", shortest)
        try:
            options = cls.model_validate(defaults.model_dump() | given)
        except ValidationError as error:
            problem = error.errors()[0]
            if not problem["loc"]:
                raise InputError(f"{problem['ctx']['error']}.") from None
            name = str(problem["loc"][0])
            if name not in cls.model_fields:
                hints = get_close_matches(name, cls.model_fields, 1)
                raise InputError(f"unknown option {name}." + "".join(f" Did you mean {h}?" for h in hints)) from None
            raise InputError(f"{_spelled_out(name)} cannot be {problem['input']!r}. {problem['msg']}.") from None

        implied: dict[str, Any] = {"sample": given.get("sample", bool({"temperature", "top_k", "top_p"} & set(given)))}
        if options.temperature == 0:
            implied["top_k"], implied["temperature"] = 1, 1.0
        if "beam" not in given:
            implied["beam"] = 1 if implied["sample"] else max(options.beam, options.nbest or 1)
        options = options.model_copy(update=implied)
        options._check()
        return options

    def _check(self) -> None:
        if self.sample and self.beam > 1:
            raise InputError(f"sampling takes no beam, but one of {self.beam} was asked for. Leave out one of the two.")
        if not self.sample and (self.nbest or 1) > self.beam:
            raise InputError(f"a list of the {self.nbest} best needs a beam of at least that, not of {self.beam}.")
        self._check_limits()

    def _check_limits(self) -> None:
        count = self.nbest or 1
        for name, value, most in (
            ("the number of samples", count, limits.MOST_SAMPLES)
            if self.sample
            else ("the n-best list", count, limits.WIDEST_BEAM),
            ("the beam", self.beam, limits.WIDEST_BEAM),
            ("the min length", self.min_length, limits.LONGEST_OUTPUT),
            ("the beam times the min length", self.beam * self.min_length, limits.MOST_FORCED_CACHE),
            ("the number of samples times the min length", count * self.min_length, limits.MOST_GENERATED),
            ("the number of glossary entries", len(self.glossary), limits.MOST_GLOSSARY_ENTRIES),
            (
                "the number of characters in a glossary's term",
                max(map(len, chain(self.glossary, self.glossary.values())), default=0),
                limits.LONGEST_LINE,
            ),
        ):
            if value > most:
                raise InputError(f"{name} can be at most {most:,}, and is {value:,}.")

    @cached_property
    def terminology(self) -> Glossary:
        """Return the `glossary` option, compiled for matching."""
        return Glossary(self.glossary)


def _spelled_out(name: str) -> str:
    """Return an option's name in words, so that a message suits both the flag and the keyword argument."""
    return name.replace("_", " ")
