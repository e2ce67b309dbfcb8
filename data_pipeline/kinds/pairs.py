"""This module defines parallel text for translation, which is the default kind of data."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from polyhead.data_pipeline.config import NAMED, PAIRS, SPLITS, Entry, Text, TextData

if TYPE_CHECKING:
    from polyhead.data_pipeline.examples import Examples
    from polyhead.data_pipeline.readers.corpus import Corpus
    from polyhead.data_pipeline.vocab import Vocabulary


class PairData(TextData):
    """`data.kind=pairs` provides pairs of a source and a target.

    A kind that makes its pairs in another way overrides `corpus` and `encode`.
    """

    unit = "pairs"
    counted = "target"
    builder = "pairs"
    takes_raw_text: ClassVar[bool] = True  # If so, text that looks tokenised gets a warning.

    source_lang: Text
    target_lang: Text
    columns: tuple[Text, Text] | None = None
    temperature: PositiveFloat
    clean: bool
    max_length: PositiveInt
    max_ratio: Annotated[float, Field(gt=1)] | None
    vocab_joint: bool

    def corpus(self, entry: Entry, split: str) -> "Corpus":
        """Return the reader of one corpus of a split."""
        # The import is deferred, so that checking a config does not wait for the readers.
        from polyhead.data_pipeline.readers.corpus import Corpus

        return Corpus(entry, split, self.cache, self.edition)

    def not_downloaded(self) -> list[str]:
        named = (self.corpus(e, split) for split in SPLITS for e in self.corpora(split) if e.path in NAMED)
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
        return super().settings() | {"weights": self.weights}

    @property
    def weights(self) -> list[float] | None:
        """Return the sampling weight of each training corpus (1 by default), or None if no corpus has one."""
        weights = [entry.weight for entry in self.corpora("train")]
        return [weight or 1.0 for weight in weights] if any(weights) else None

    @property
    def is_mixed(self) -> bool:
        """Tell whether the training corpora are sampled by weight or temperature, and not simply concatenated."""
        return len(self.corpora("train")) > 1 and (self.weights is not None or self.temperature != 1)

    @model_validator(mode="after")
    def _entries_make_sense(self) -> Self:
        for split in SPLITS:
            for entry in self.corpora(split):
                if (entry.source is None) != (entry.target is None) or (entry.path is None) == (entry.source is None):
                    raise ValueError(f"a corpus of data.{split} needs either a path, or both a source and a target")
                if entry.weight and split != "train":
                    raise ValueError(f"a corpus of data.{split} has a weight, which only data.train takes")
                if self.kind == PAIRS and entry.path in NAMED and entry.source_lang == entry.target_lang:
                    raise ValueError(f"data.source_lang and data.target_lang are both {entry.source_lang}")
        if self.weights and self.temperature != 1:
            raise ValueError("the weights in data.train and data.temperature both set the corpora's shares. Give one")
        return self


Config = PairData
