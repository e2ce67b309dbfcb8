"""Join documents into one stream of tokens, with EOS after each, and cut it into windows of equal length."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from polyhead.data_pipeline.config import GENERATED, Entry, Text
from polyhead.data_pipeline.examples import Examples, Field
from polyhead.data_pipeline.kinds.base.streamed import StreamedText
from polyhead.data_pipeline.readers import chat, records
from polyhead.data_pipeline.readers.fields import TEXT, Fields
from polyhead.data_pipeline.readers.generated import generate
from polyhead.data_pipeline.vocab import Vocabulary

# A document is tokenised in chunks of about CHUNK characters, and about BATCH characters go into one call.
CHUNK, BATCH = 1 << 14, 1 << 20
_SENTENCE = 300  # The vocabulary is learnt from chunks of about this many characters.
_GENERATED_LINES = 20
_SPACE = re.compile(r"(?<=\S) (?=\w)")  # No tokenizer has a subword that reaches across such a space.

Document = Iterable[str]  # A document yields its text in parts of any size.


class Config(StreamedText):
    """`data.kind=documents` provides windows of `context` tokens for a language model.

    A window has two fields: `tokens`, which are to be predicted, and `before`, the one token that precedes them.
    """

    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True)

    unit = "windows"
    shuffled = False  # The training order shuffles the packs anyway, and Transformer-XL needs them in sequence.

    field: Text | None
    context: Annotated[int, pydantic.Field(ge=2)]
    document: Literal["file", "line"]

    def facts(self) -> dict[str, Any]:
        return {"context": self.context}

    def documents(self, split: str) -> Iterator[Document]:
        for entry in self.corpora(split):
            yield from read_documents(entry, split, self.cache, self.field, self.document == "line")

    def texts(self) -> Iterator[str]:
        """Yield the training text in short chunks. They keep their line feeds, which the vocabulary must learn too."""
        return (chunk.removeprefix(" ") for text in self.documents("train") for chunk in _chunks(text, _SENTENCE))

    def examples(self, split: str, vocabulary: Vocabulary, facts: Mapping[str, Any]) -> Iterator[Examples]:
        return windows(self.documents(split), vocabulary, self.context)

    @classmethod
    def show(cls, examples: Examples, vocabulary: Vocabulary, facts: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        return ({"text": vocabulary.decode(ids)} for ids in examples["tokens"].tolist())


def read_documents(
    entry: Entry, split: str, cache: Path, field: str | None, by_line: bool, key: str = "data.field"
) -> Iterator[Document]:
    """Yield the documents of one corpus.

    A document is one field of a record. In a plain text file it is the whole file, or one line if `by_line` is set.
    `key` is the config key or flag that error messages suggest for choosing the field.
    """
    if entry.path == GENERATED:
        lines = [english + "\n" for english, _ in generate()[split]]
        yield from (lines[at : at + _GENERATED_LINES] for at in range(0, len(lines), _GENERATED_LINES))
        return
    fields = Fields(entry, [field or (TEXT, "content")], split, cache, key, None if field else _transcript)
    for name, found in fields.parts():
        texts = (records.text(value) for (value,) in found)
        if name in fields.plain and not by_line:
            yield _unless_blank(line + "\n" for line in texts)
        else:
            yield from ([text] for text in texts if text.strip())


def _transcript(said: list[chat.Message]) -> list[list[str]]:
    """Return a conversation as one record, in which each message starts a line with its role, as in `user: Hi`."""
    lines = (f"{message.role or message.speaker}: {message.text}\n" for message in said if message.text.strip())
    return [["".join(lines)]]


def _unless_blank(lines: Iterator[str]) -> Iterator[str]:
    """Yield all the lines, or none if every one is blank."""
    blank: list[str] = []
    for line in lines:
        if line.strip():
            yield from chain(blank, [line], lines)
        else:
            blank.append(line)


def windows(documents: Iterable[Document], vocabulary: Vocabulary, context: int) -> Iterator[Examples]:
    """Yield windows of `context` tokens that cover every token once, in order. Only the last may be shorter."""
    # This holds the token before the next window, followed by that window's tokens so far.
    held = np.array([vocabulary.specials.end], np.int32)
    for tokens in _tokens(documents, vocabulary):
        held = np.concatenate([held, tokens])
        if whole := (len(held) - 1) // context * context:
            lengths = np.full(whole // context, context, np.int32)
            before = Field(held[:whole:context].copy(), np.ones_like(lengths))
            yield Examples({"before": before, "tokens": Field(held[1 : whole + 1], lengths)})
            held = held[whole:]
    if len(held) > 1:
        yield Examples.of(before=[held[:1].tolist()], tokens=[held[1:].tolist()])


def text_bytes(tokens: np.ndarray, vocabulary: Vocabulary) -> int:
    """Return the size in UTF-8 bytes of the text that a stream of tokens stands for."""
    documents = np.split(tokens, np.flatnonzero(tokens == vocabulary.specials.end) + 1)
    return sum(len(vocabulary.decode(ids.tolist()).encode()) for ids in documents)


def _tokens(documents: Iterable[Document], vocabulary: Vocabulary) -> Iterator[np.ndarray]:
    """Yield the ids that tokenising each document whole and appending EOS would give, in bounded memory."""
    a, b, both = vocabulary.tokenize(["a", "b", "a b"])
    adds_space = a + b == both  # SentencePiece, for one, puts a space before each text.
    texts: list[bytes] = []
    ends: list[int] = []  # For each document, this holds the number of texts that come before its EOS.
    size = 0

    def flush() -> np.ndarray:
        field = vocabulary.tokenize_field(texts)
        tokens = np.insert(field.tokens, field.offsets[np.array(ends, np.int64)], vocabulary.specials.end)
        texts.clear()
        ends.clear()
        return tokens

    for document in documents:
        number = 0
        for number, chunk in enumerate(_chunks(document, CHUNK), 1):
            if size >= BATCH:
                yield flush()
                size = 0
            texts.append((chunk.removeprefix(" ") if adds_space and number > 1 else chunk).encode())
            size += len(chunk)
        if number:
            ends.append(len(texts))
    if texts:
        yield flush()


def _chunks(document: Document, size: int) -> Iterator[str]:
    """Yield the same text in chunks of about `size` characters, each cut before a space if one is near."""
    held, length = [], 0
    for part in chain(document, [None]):
        if part is not None:
            held.append(part)
            if (length := length + len(part)) < 16 * size:
                continue
        text, start = "".join(held), 0
        while len(text) - start > (2 if part is None else 8) * size:
            space = _SPACE.search(text, start + size, start + 8 * size)
            stop = space.start() if space else start + 8 * size
            yield text[start:stop]
            start = stop
        held, length = [text[start:]], len(text) - start
    if held[0]:
        yield held[0]
