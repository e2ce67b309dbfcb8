"""Read texts, or pairs of texts, that have one class each, from the rows of a table or from records."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Annotated, Any

import numpy as np
import pydantic

from polyhead.data_pipeline.config import GENERATED, Entry, Text
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.examples import Examples, Field
from polyhead.data_pipeline.kinds.base.streamed import StreamedText
from polyhead.data_pipeline.readers import records
from polyhead.data_pipeline.readers.fields import TEXT, Fields
from polyhead.data_pipeline.readers.generated import generate
from polyhead.data_pipeline.transforms.classes import Numbering, find_classes
from polyhead.data_pipeline.transforms.segments import framed, truncated
from polyhead.data_pipeline.vocab import Vocabulary

log = logging.getLogger(__name__)

TEXT_NAMES = (TEXT, "sentence", "content", "review", "comment")
_LABEL_NAMES = ("label", "class", "category", "sentiment", "target")
_AT_ONCE = 10_000  # rows


class Config(StreamedText):
    """`data.kind=labelled` provides labelled texts for classification.

    An example has the fields `tokens`, which includes [CLS] and [SEP], `segments` and `label`.
    """

    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True)

    incidental = StreamedText.incidental - {"columns"}

    columns: Annotated[list[Text], pydantic.Field(min_length=2, max_length=3)] | None
    max_length: Annotated[int, pydantic.Field(ge=8)]

    def corpora(self, split: str) -> list[Entry]:
        """Return the entries without `columns`, because an entry's columns can only name a source and a target."""
        return [entry.model_copy(update={"columns": None}) for entry in super().corpora(split)]

    def facts(self) -> dict[str, Any]:
        classes = find_classes(label for _, _, label in self._rows("train"))
        return {"classes": classes, "max_length": self.max_length, "columns": self.columns and self.columns[:-1]}

    def texts(self) -> Iterator[str]:
        return (text for _, texts, _ in self._rows("train") for text in texts)

    def examples(self, split: str, vocabulary: Vocabulary, facts: Mapping[str, Any]) -> Iterator[Examples]:
        number_of, rows, cut = Numbering(facts["classes"]), self._rows(split), 0
        while some := list(islice(rows, _AT_ONCE)):
            labels = np.array([number_of(label, place) for place, _, label in some], np.int32)
            inputs, too_long = encode([texts for _, texts, _ in some], vocabulary, self.max_length)
            cut += too_long
            yield Examples({**inputs.fields, "label": Field(labels, np.ones_like(labels))})
        if cut:
            log.warning(f"{cut:,} examples of data.{split} are cut to data.max_length={self.max_length} tokens")

    @classmethod
    def show(cls, examples: Examples, vocabulary: Vocabulary, facts: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        for ids, label in zip(examples["tokens"].tolist(), examples["label"].tokens.tolist(), strict=True):
            yield {"text": vocabulary.decode(ids), "label": facts["classes"][label]}

    def _rows(self, split: str) -> Iterator[tuple[str, Sequence[str], str]]:
        """Yield each row's location (for error messages), its texts and its label."""
        for entry in self.corpora(split):
            if entry.path == GENERATED:
                for number, pair in enumerate(generate()[split]):
                    yield GENERATED, [pair[number % 2]], ("English", "German")[number % 2]
                continue
            for name, found in Fields(entry, self.columns or [TEXT_NAMES, _LABEL_NAMES], split, self.cache).parts():
                for number, record in enumerate(found, 1):
                    place, (*texts, label) = f"{name}, record {number:,},", map(records.text, record)
                    if isinstance(record[-1], list) and len(record[-1]) > 1:
                        raise InputError(f"{place} has {len(record[-1])} labels, and a classifier here takes one.")
                    if not label.strip():
                        raise InputError(f"{place} has no label.")
                    yield place, texts, label


def encode(rows: Sequence[Sequence[str]], vocabulary: Vocabulary, max_length: int) -> tuple[Examples, int]:
    """Encode rows of one text or two as BERT's inputs. Return them with the number of rows that were truncated."""
    ids = iter(vocabulary.tokenize([text.strip() for row in rows for text in row]))
    whole = [[next(ids) for _ in row] for row in rows]
    kept = [truncated(texts, max_length) for texts in whole]
    return framed(kept, vocabulary.specials), sum(a != b for a, b in zip(whole, kept, strict=True))
