"""Convert text to token ids and back, with a SentencePiece vocabulary or with that of an imported model."""

import copy
import hashlib
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from polyhead.data_pipeline.atomic import read_record
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.examples import Field
from polyhead.data_pipeline.vocab import tokenizer_json
from polyhead.data_pipeline.vocab.sentence_pieces import BOS, FILE, SIDE_FILES, SentencePieces, learn
from polyhead.data_pipeline.vocab.tokenizer import SIDES, TABLE, VERSION, Tokenizer

FILES = (FILE, TABLE, *SIDE_FILES, tokenizer_json.FILE)

_LARGEST_MODEL = 1 << 28  # bytes


class Vocabulary:
    """A vocabulary encodes and decodes text with a tokenizer, and adds the special tokens that a model expects.

    The constants UNK, BOS, EOS and PAD hold only for SentencePiece vocabularies. `specials` holds for all.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer, self.specials, self.opening = tokenizer, tokenizer.specials, tokenizer.specials.opening
        self.lead = self.opening  # These tokens go before each source, and those of `opening` before each target.
        self._after_end: Sequence[Sequence[int]] = ((), ())
        self._start = self.specials.end if self.opening else self.specials.start

    @classmethod
    def of_models(cls, source: bytes, target: bytes, pieces: list[str] | None = None) -> "Vocabulary":
        """Build a vocabulary from the serialized SentencePiece model of each side, which may be the same.

        `pieces` names every id, the four special tokens first, and a model's subword that it lacks becomes UNK. Without
        it, a single model that numbers its special tokens as we do keeps its own ids. Otherwise the ids go to the
        special tokens, then the source's subwords, and then the target's other subwords.
        """
        try:
            return cls(SentencePieces(source, target, pieces))
        except (RuntimeError, ValueError, TypeError) as error:
            raise InputError(f"this is no SentencePiece vocabulary: {error}") from None

    @classmethod
    def learn(cls, sentences: Iterable[str], size: int, kind: str = "bpe", tags: Sequence[str] = ()) -> "Vocabulary":
        """Learn one joint vocabulary for both sides. Each tag, as a word of its own, becomes one subword."""
        model = learn([sentence.encode() for sentence in sentences], size, kind, tags)
        return cls.of_models(model, model)

    @classmethod
    def load(cls, folder: Path) -> "Vocabulary":
        """Load the vocabulary that `save` wrote in `folder`."""
        record = read_record(folder / TABLE, "vocabulary", VERSION) if (folder / TABLE).exists() else None
        imported = record is not None and "size" in record
        names = [FILE] if record is None else [tokenizer_json.FILE] if imported else SIDE_FILES
        try:
            if record and imported:
                return cls(tokenizer_json.TokenizerJson.load(folder, record))
            source, target = ((folder / name).read_bytes() for name in (names[0], names[-1]))
            return cls(SentencePieces(source, target, None if record is None else record.get("pieces", [])))
        except (OSError, RuntimeError, ValueError, TypeError, KeyError):
            which = folder / FILE if record is None else f"{', '.join(names)} or {TABLE} in {folder}"
            raise InputError(f"{which} is missing or damaged.") from None

    @classmethod
    def find(cls, path: Path) -> "Vocabulary":
        """Load a vocabulary from a SentencePiece model's file, or from the folder of a model, a run or shards."""
        if folder := vocabulary_folder(path):
            return cls.load(folder)
        if path.name == tokenizer_json.FILE or (path / tokenizer_json.FILE).exists():
            raise InputError(f"data.vocabulary={path} is Hugging Face's. Name what polyhead import makes of its model.")
        if not path.is_file():
            raise InputError(f"data.vocabulary={path} is no file, and no folder that holds a vocabulary.")
        try:
            with path.open("rb") as file:
                model = file.read(_LARGEST_MODEL)
            return cls(SentencePieces(model, model, None))
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}.") from None
        except (RuntimeError, ValueError):
            raise InputError(f"data.vocabulary={path} is no SentencePiece model. Name its .model file.") from None

    def save(self, folder: Path) -> None:
        self.tokenizer.save(folder)

    @property
    def models(self) -> tuple[bytes, bytes]:
        """Return the serialized SentencePiece model of each side."""
        if not isinstance(self.tokenizer, SentencePieces):
            raise InputError(f"this needs a SentencePiece vocabulary, and the model's is a {tokenizer_json.FILE}.")
        return self.tokenizer.models

    @property
    def decoder_start(self) -> int:
        """Return the first decoder input: BOS, or EOS where each text opens with BOS itself, as in BART."""
        return self._start

    @property
    def starts_with_last(self) -> bool:
        """Tell whether training starts the decoder with its target's last token, as in models with language codes.

        That is EOS, but for the first mBART, whose targets end with their code.
        """
        return bool(self.tokenizer.codes)

    def framed(
        self,
        *,
        lead: Sequence[int],
        opening: Sequence[int] | None = None,
        start: int | None = None,
        after_end: Sequence[Sequence[int]] = ((), ()),
    ) -> "Vocabulary":
        """Return the same subwords with other tokens round each text, as one direction of a multilingual model needs.

        `after_end` has the tokens that follow EOS on each side.
        """
        other = copy.copy(self)
        other.lead, other.opening = tuple(lead), self.opening if opening is None else tuple(opening)
        other._start, other._after_end = self._start if start is None else start, after_end
        return other

    def closing(self, side: str) -> tuple[int, ...]:
        """Return the tokens that end each text of a side: EOS, and for some models a language's code."""
        return self.specials.end, *self._after_end[SIDES.index(side)]

    def id_of(self, piece: str) -> int:
        try:
            return self.tokenizer.pieces.index(piece)
        except ValueError:
            raise InputError(f"the model's vocabulary lacks its own language code {piece}.") from None

    @cached_property
    def digest(self) -> str:
        """Return a hash of everything that the ids depend on, so that equal digests mean equal ids."""
        parts = self.tokenizer.identity()
        return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()

    def __len__(self) -> int:
        return len(self.tokenizer.pieces)

    def pieces(self) -> list[str]:
        """Return the subword of each id."""
        return list(self.tokenizer.pieces)

    def tokenize(self, texts: Sequence[str], side: str = "source") -> list[list[int]]:
        """Return each text's ids, without special tokens."""
        return self.tokenize_field([text.encode() for text in texts], side).tolist()

    def tokenize_field(self, texts: list[bytes], side: str = "source") -> Field:
        """Do what `tokenize` does, but from UTF-8 bytes to a flat `Field`."""
        return self.tokenizer.tokenize(texts, side)

    def encode(self, texts: Sequence[str], side: str = "source") -> list[list[int]]:
        """Return each text's ids, followed by EOS. An imported vocabulary may put its `opening` before them."""
        return self.encode_field([text.encode() for text in texts], side).tolist()

    def encode_field(self, texts: list[bytes], side: str = "source") -> Field:
        """Do what `encode` does, but from UTF-8 bytes to a flat `Field`."""
        return self.frame(self.tokenize_field(texts, side), side)

    def frame(self, field: Field, side: str = "source") -> Field:
        """Put the side's special tokens before and after each sequence."""
        before, after = self.lead if side == "source" else self.opening, self.closing(side)
        special_ids = np.array([*before, *after], np.int32)
        places = np.stack([field.offsets[:-1]] * len(before) + [field.offsets[1:]] * len(after), 1)
        tokens = np.insert(field.tokens, places.ravel(), np.tile(special_ids, len(places)))
        return Field(tokens, field.lengths + len(special_ids))

    def decode(self, ids: Sequence[int]) -> str:
        """Return the text of either side's ids, without special tokens."""
        return self.tokenizer.decode(ids)


class NoVocabulary(Vocabulary):
    """This empty vocabulary stands in for data that has no text, such as images."""

    digest = ""
    decoder_start = BOS
    starts_with_last = False

    def __init__(self) -> None:
        pass

    def __len__(self) -> int:
        return 0

    def pieces(self) -> list[str]:
        return []

    def save(self, folder: Path) -> None:
        pass


def vocabulary_folder(path: Path) -> Path | None:
    """Return the folder that holds the vocabulary of a model, a run or shards, or None if there is none."""
    folders = (path, path / "model", path / "data", *sorted(path.glob("checkpoints/step-*")))
    return next((folder for folder in folders if (folder / FILE).exists() or (folder / TABLE).exists()), None)


def load_vocabulary(folder: Path, size: int) -> Vocabulary:
    """Load a folder's vocabulary, or return `NoVocabulary` if `size`, which its manifest or metadata gives, is 0."""
    return Vocabulary.load(folder) if size else NoVocabulary()
