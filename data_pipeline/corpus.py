"""From the names in the config to pairs of text."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.readers.generated import generate
from polyhead.data_pipeline.readers.text import AlignedFiles
from polyhead.data_pipeline.settings import GENERATED, SPLITS, CorpusName, DataConfig, FilePair

Pair = tuple[str, str]


@dataclass(frozen=True)
class Corpus:
    """One split's pairs, which have been read through once and so are known to be sound."""

    parts: list[Iterable[Pair]]
    pairs: int
    digest: str  # of the text, so that a copied, touched or compressed file is still the same corpus

    def __iter__(self) -> Iterator[Pair]:
        return chain.from_iterable(self.parts)


def open_corpora(config: DataConfig) -> dict[str, Corpus]:
    """The splits that the config names. Every file is looked for before the first is read."""
    found = {split: [_find(name, split, config) for name in config.corpora(split)] for split in SPLITS}
    return {split: _scan(split, parts) for split, parts in found.items() if parts}


def _find(name: CorpusName, split: str, config: DataConfig) -> Iterable[Pair]:
    if isinstance(name, FilePair):
        return AlignedFiles(Path(name.source).expanduser(), Path(name.target).expanduser())
    if name != GENERATED:
        return AlignedFiles.find(name, config.source_lang, config.target_lang)
    if (config.source_lang, config.target_lang) != ("en", "de"):
        raise InputError("the generated corpus is en to de. For other languages, set data.train to your own files.")
    return generate()[split]


def _scan(split: str, parts: list[Iterable[Pair]]) -> Corpus:
    digest, pairs, complete = hashlib.sha256(), 0, 0
    for source, target in chain.from_iterable(parts):
        digest.update(f"{source}\n{target}\n".encode())
        pairs += 1
        complete += bool(source and target)
    if not complete:
        raise InputError(f"data.{split} has no pair with text on both sides.")
    return Corpus(parts, pairs, digest.hexdigest())
