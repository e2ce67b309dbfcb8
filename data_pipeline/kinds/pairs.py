"""This module defines parallel text for translation, which is the default kind of data."""

from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from polyhead.data_pipeline.config import AUTO, GENERAL, NAMED, PAIRS, SPLITS, Corpora, Entry, Section, Text, TextData
from polyhead.data_pipeline.directions import parse
from polyhead.data_pipeline.errors import InputError

if TYPE_CHECKING:
    from polyhead.data_pipeline.examples import Examples
    from polyhead.data_pipeline.readers.corpus import Corpus
    from polyhead.data_pipeline.vocab import Vocabulary

_TEMPERATURE = 3.0  # This is `data.temperature=auto` for several directions.


class Phase(Section):
    """A phase of `data.mixture` weights the training corpora until a share of the budget is used."""

    weights: list[NonNegativeFloat] | None = None  # Without them, the corpora have their usual shares.
    synthetic: bool = True  # whether the corpora that are marked so take part
    until: Annotated[float, Field(gt=0, le=1)] = 1.0


class Monolingual(Section):
    """`data.monolingual` names text in one language, from which a model makes further pairs."""

    target: Text | None = None
    source: Text | None = None
    backward_model: Text | None = None


class PairData(TextData):
    """`data.kind=pairs` provides pairs of a source and a target.

    A kind that makes its pairs in another way overrides `corpus` and `encode`.
    """

    unit = "pairs"
    counted = "target"
    builder = "pairs"
    splits = (*SPLITS, GENERAL)
    incidental = TextData.incidental | {GENERAL, "extend_vocabulary", "related", "mixture", "monolingual"}
    takes_raw_text: ClassVar[bool] = True  # If so, text that looks tokenised gets a warning.
    prompt: ClassVar[str] = ""  # A kind other than translation puts this before each source for T5.

    source_lang: Text
    target_lang: Text
    columns: tuple[Text, Text] | None = None
    temperature: PositiveFloat
    clean: bool
    max_length: PositiveInt
    max_ratio: Annotated[float, Field(gt=1)] | None
    vocab_joint: bool
    directions: Annotated[list[Text], Field(min_length=1)] | None = None
    general: Corpora = None
    extend_vocabulary: bool = False
    trim_vocabulary: bool = False
    related: dict[Text, Text] | None = None
    filter: bool = False
    filter_threshold: Annotated[float, Field(ge=0, le=1)] = 0.5
    mixture: Annotated[list[Phase], Field(min_length=1)] | None = None
    monolingual: Monolingual = Monolingual()

    def opened(self, split: str) -> list["Corpus"]:
        """Return the readers of a split. With `directions`, an entry has one for each direction that it holds."""
        entries, role = self.corpora(split), "test" if split == GENERAL else split
        if not self.directions:
            return [self.corpus(entry, role) for entry in entries]
        from polyhead.data_pipeline.readers.multilingual import corpora_of

        return corpora_of(entries, [*map(parse, self.directions)], role, self.cache)

    def corpus(self, entry: Entry, split: str) -> "Corpus":
        """Return the reader of one corpus of a split."""
        # The import is deferred, so that checking a config does not wait for the readers.
        from polyhead.data_pipeline.readers.corpus import Corpus

        return Corpus(entry, split, self.cache, self.edition)

    def not_downloaded(self) -> list[str]:
        only_named = {split: [e for e in self.corpora(split) if e.path in NAMED] for split in self.splits}
        named = []
        for direction in [[name] for name in self.directions or ()] or [[]]:
            for split, entries in only_named.items():
                with suppress(InputError) if direction else nullcontext():  # Another corpus may hold the direction.
                    named += self.model_copy(update={split: entries, "directions": direction}).opened(split)
        return list(dict.fromkeys(corpus.name for corpus in named if not corpus.is_at_hand))

    def sentences(self, sources: list[bytes], targets: list[bytes]) -> tuple[list[bytes], list[bytes]]:
        """Return the text of these pairs that the vocabulary is learnt from."""
        return sources, targets

    @classmethod
    def spell(cls, vocabulary: "Vocabulary", source: list[int]) -> str:
        """Decode a stored source into text."""
        return vocabulary.decode(source)

    def encode(
        self, vocabulary: "Vocabulary", sources: list[bytes], targets: list[bytes], cut: Counter[str] | None = None
    ) -> "Examples":
        """Encode UTF-8 texts into the fields `source` and `target`, with their special tokens.

        A kind that truncates texts counts them in `cut`, under a phrase such as "sources were cut to 9 tokens".
        """
        from polyhead.data_pipeline.examples import Examples

        sides = {"source": sources, "target": targets}
        return Examples({side: vocabulary.encode_field(texts, side) for side, texts in sides.items()})

    def settings(self) -> dict[str, Any]:
        threshold = self.filter_threshold if self.filter else None
        return super().settings() | {"weights": self.weights, "filter_threshold": threshold}

    def shares(self, sizes: Sequence[int]) -> list[float]:
        """Return the relative sampling weights of a mixture's pools, which have these sizes."""
        if self.weights and self.is_mixed:
            if self.directions:
                return [corpus.entry.weight or 1.0 for corpus in self.opened("train")]
            return self.weights
        return [(size / max(sizes)) ** (1 / self.temperature) for size in sizes]

    def in_phase(self, phase: Phase, usual: Sequence[float]) -> list[float]:
        """Return the pools' weights in a phase of `mixture`, given their `usual` shares."""
        left_out = {n for n, entry in enumerate(self.corpora("train")) if entry.synthetic and not phase.synthetic}
        return [0.0 if number in left_out else weight for number, weight in enumerate(phase.weights or usual)]

    @property
    def weights(self) -> list[float] | None:
        """Return the sampling weight of each training corpus (1 by default), or None if no corpus has one."""
        weights = [entry.weight for entry in self.corpora("train")]
        return [weight or 1.0 for weight in weights] if any(weights) else None

    @property
    def is_mixed(self) -> bool:
        """Tell whether the training corpora are sampled by their shares, and not simply concatenated."""
        is_several = max(len(self.corpora("train")), len(self.directions or ())) > 1
        return is_several and (self.weights is not None or self.temperature != 1 or self.mixture is not None)

    @property
    def tags(self) -> list[str]:
        """Return the tags that the training corpora are listed with."""
        return sorted({entry.tag for entry in self.corpora("train") if entry.tag})

    @model_validator(mode="before")
    @classmethod
    def _settle_temperature(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("temperature") != AUTO:
            return given
        entries = given.get("train") if isinstance(given.get("train"), list) else [given.get("train")]
        has_weights = any(isinstance(entry, dict) and entry.get("weight") for entry in entries or ())
        return given | {"temperature": _TEMPERATURE if given.get("directions") and not has_weights else 1.0}

    @model_validator(mode="after")
    def _directions_make_sense(self) -> Self:
        if not self.directions:
            return self
        if self.kind != PAIRS:
            raise ValueError(f"data.directions is for translation, and this data is {self.kind}")
        for name in self.directions:
            if self.directions.count(name) > 1 or len(set(parse(name))) == 1:
                raise ValueError(f"data.directions has {name}, which is there twice or has only one language")
        for split in self.splits:
            for entry in self.corpora(split):
                languages = entry.source_lang, entry.target_lang
                if not all(languages) and (any(languages) or entry.source or entry.columns):
                    raise ValueError(
                        f"with data.directions, {entry.path or entry.source} of data.{split} needs its own "
                        "source_lang and target_lang, to say which side is which"
                    )
        return self

    @model_validator(mode="after")
    def _mixture_makes_sense(self) -> Self:
        if self.filter and self.kind != PAIRS:
            raise ValueError(f"data.filter is for translations, and this data is {self.kind}")
        if not self.mixture:
            return self
        if self.directions and not all(phase.synthetic for phase in self.mixture):
            raise ValueError("with data.directions, a phase of data.mixture can only set weights")
        ends = [phase.until for phase in self.mixture]
        if ends != sorted(set(ends)) or ends[-1] != 1:
            raise ValueError("each phase of data.mixture but the last needs an `until`, and they must rise below 1")
        if not all(any(self.in_phase(p, [1.0] * len(p.weights or self.corpora("train") or [1]))) for p in self.mixture):
            raise ValueError("a phase of data.mixture has no weight above 0")
        return self

    @model_validator(mode="after")
    def _entries_make_sense(self) -> Self:
        for split in self.splits:
            for entry in self.corpora(split):
                if (entry.source is None) != (entry.target is None) or (entry.path is None) == (entry.source is None):
                    raise ValueError(f"a corpus of data.{split} needs either a path, or both a source and a target")
                if entry.weight and split != "train":
                    raise ValueError(f"a corpus of data.{split} has a weight, which only data.train takes")
                if self.kind == PAIRS and entry.path in NAMED and entry.source_lang == (entry.target_lang or ""):
                    raise ValueError(f"data.source_lang and data.target_lang are both {entry.source_lang}")
        if self.weights and self.temperature != 1:
            raise ValueError("the weights in data.train and data.temperature both set the corpora's shares. Give one")
        return self


Config = PairData
