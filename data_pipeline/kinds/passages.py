"""Cut documents into passages of whole sentences, from which BERT's pre-training inputs are drawn."""

from collections.abc import Iterator, Mapping
from itertools import groupby, islice
from typing import Annotated, Any

import numpy as np
import pydantic

from polyhead.data_pipeline.config import Text
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.kinds.base.streamed import StreamedText
from polyhead.data_pipeline.kinds.documents import read_documents
from polyhead.data_pipeline.text import first_edition, sentences
from polyhead.data_pipeline.transforms.segments import MARKS
from polyhead.data_pipeline.vocab import Vocabulary

_SENTENCES = 10_000  # This many sentences are tokenised at once.
_PASSAGES = 5_000  # This many passages are shuffled together.


class Config(StreamedText):
    """`data.kind=passages` provides the text for masked language modelling and next-sentence prediction.

    A passage has the fields `tokens`, without special tokens, and `sentences`, the length of each of its sentences.
    """

    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True)

    unit = "passages"

    field: Text | None
    max_length: Annotated[int, pydantic.Field(ge=8)]

    def facts(self) -> dict[str, Any]:
        return {"max_length": self.max_length}

    def texts(self) -> Iterator[str]:
        return (sentence for _, sentence in self._sentences("train"))

    def examples(self, split: str, vocabulary: Vocabulary, facts: Mapping[str, Any]) -> Iterator[Examples]:
        """Yield the passages, shuffled in every split.

        Next-sentence prediction draws its negatives from the same pack, so a pack's passages must be unrelated.
        """
        if vocabulary.specials.mask is None:
            raise InputError(f"the vocabulary of {self.vocabulary} has no mask token.")
        passages, rng = self._passages(split, vocabulary), np.random.default_rng(0)
        while some := list(islice(passages, _PASSAGES)):
            tokens = [[token for sentence in passage for token in sentence] for passage in some]
            lengths = [[len(sentence) for sentence in passage] for passage in some]
            yield Examples.of(tokens=tokens, sentences=lengths).take(rng.permutation(len(some)))

    @classmethod
    def show(cls, examples: Examples, vocabulary: Vocabulary, facts: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        return ({"text": vocabulary.decode(ids)} for ids in examples["tokens"].tolist())

    def _sentences(self, split: str) -> Iterator[tuple[int, str]]:
        """Yield each sentence with its document's number. A blank line, a file's end or a record's ends a document."""
        number = 0
        for entry in self.corpora(split):
            for parts in read_documents(entry, split, self.cache, self.field, False):
                number += 1
                for line in (line.strip() for part in parts for line in part.removesuffix("\n").split("\n")):
                    number += not line
                    found = first_edition.split(line) if self.edition == 1 else sentences.split(line, "en")
                    yield from ((number, sentence) for sentence in found if sentence)

    def _tokenised(self, split: str, vocabulary: Vocabulary) -> Iterator[tuple[int, list[int]]]:
        stream = self._sentences(split)
        while some := list(islice(stream, _SENTENCES)):
            numbers, texts = zip(*some, strict=True)
            yield from zip(numbers, vocabulary.tokenize(texts), strict=True)

    def _passages(self, split: str, vocabulary: Vocabulary) -> Iterator[list[list[int]]]:
        """Yield passages that cover every token once. A sentence that is longer than a passage counts as several."""
        room = self.max_length - MARKS
        for _, document in groupby(self._tokenised(split, vocabulary), lambda numbered: numbered[0]):
            passage: list[list[int]] = []
            for sentence in (ids[at : at + room] for _, ids in document for at in range(0, len(ids), room)):
                if sum(map(len, passage)) + len(sentence) > room:
                    yield passage
                    passage = []
                passage.append(sentence)
            if passage:
                yield passage
