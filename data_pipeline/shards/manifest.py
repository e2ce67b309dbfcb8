"""The manifest describes a prepared data folder. It is written last, so a folder that has one is complete."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from polyhead.data_pipeline.atomic import Damaged, OtherFormat, read_record, write_record
from polyhead.data_pipeline.config import GENERAL, SPLITS
from polyhead.data_pipeline.directions import Direction, Directions

FILE = "manifest.json"
_VERSION = 1
# The folder may hold the user's files too, so the advice is never to delete it.
REMEDY = "Restore it, or choose another data.dir to have the shards prepared again."
VOCABULARY_KEYS = ("vocab_size", "vocab_kind", "vocab_joint", "vocab_sample")  # These say how it is learnt.
# The first release's origins lack these.
_LATER_KEYS = {GENERAL: None, "directions": None, "trim_vocabulary": False, "filter": False}
SHARE_KEYS = ("weights", "temperature")  # Shards that keep their corpora apart serve any values of these.


class Shard(BaseModel):
    """This entry describes one tar file: its name, its number of packs, its size and its checksum."""

    name: str
    packs: int
    bytes: int
    crc32: int


class Pool(BaseModel):
    """A pool describes the packs of one corpus in a mixture of corpora."""

    packs: int
    target_tokens: int
    quota: int  # An epoch takes this many of its packs.


class Split(BaseModel):
    """This entry lists the shards of the training, validation or test set, and the statistics of its examples."""

    pairs: int  # This counts the examples, even if they are not pairs.
    tokens: dict[str, int]  # This counts each field's tokens, EOS included.
    counted: str = "target"  # `train.batch_tokens` counts the tokens of this field.
    longest: int
    shards: list[Shard]
    # Each field has its median length, its 95th percentile and its maximum.
    lengths: dict[str, tuple[int, int, int]] = {}
    # They are in the order of the shards. There are none unless corpora are sampled by weight or temperature.
    pools: list[Pool] = []
    # These are the directions with their numbers of pairs, in the order of the shards, if the manifest has directions.
    directions: list[tuple[Direction, int]] = []

    @property
    def packs(self) -> int:
        return sum(shard.packs for shard in self.shards)


class Manifest(BaseModel):
    """The manifest records what a data folder holds, what it was made from, and what cleaning dropped."""

    origin: dict[str, Any]  # This holds the settings and the digests of the text, by config key.
    facts: dict[str, Any] = {}  # This is the metadata that a model needs, such as class names.
    unit: str = "pairs"  # Messages call the examples by this word.
    vocab_size: int  # It is 0 if the data has no text.
    vocab_digest: str = ""
    generated: bool
    dropped: dict[str, int]  # This counts the training pairs that each cleaning rule dropped.
    splits: dict[str, Split]
    examples: dict[str, list[tuple[str, str]]] = {}  # These are a few of the pairs that each rule found.
    corpora: list[tuple[str, int]] = []  # Each training corpus has its name and the number of pairs read from it.
    warnings: list[str] = []
    files: dict[str, int] = {}  # This holds the CRC-32 of each file that is not a shard.
    # This hashes the input files. While it matches, the digests are known without parsing the text.
    fingerprint: str = ""
    directions: Directions | None = None  # These include those of the model whose vocabulary was taken.
    languages: tuple[str, str] | None = None  # With directions, these are a trained model's default languages.
    added: dict[str, list[str]] = {}  # This maps each subword that was added to a given vocabulary to related old ones.
    filter_shares: list[tuple[float, float]] = []  # Each of some thresholds would drop this share of the pairs.
    borderline: list[tuple[float, str, str]] = []  # These pairs have the scores nearest to the filter's threshold.

    @classmethod
    def load(cls, folder: Path) -> "Manifest":
        try:
            loaded = cls.model_validate(read_record(folder / FILE, "shards", _VERSION))
            names = [*loaded.files, *loaded.splits, *(s.name for split in loaded.splits.values() for s in split.shards)]
            if "train" in loaded.splits and not any("/" in name or name.startswith(".") for name in names):
                return loaded
        except OtherFormat as error:
            raise OtherFormat(f"{error} Choose another data.dir.") from None
        except Damaged as error:
            raise Damaged(f"{error} {REMEDY}") from None
        except ValidationError:
            pass
        raise Damaged(f"{folder / FILE} is damaged. {REMEDY}")

    def save(self, folder: Path) -> None:
        write_record(folder / FILE, "shards", _VERSION, self.model_dump(), sealed=True)

    def checksums(self) -> dict[str, int]:
        """Return the CRC-32 of every file of the folder by name, the shards first."""
        return {shard.name: shard.crc32 for split in self.splits.values() for shard in split.shards} | self.files


def origin_differences(stored: dict[str, Any], wanted: dict[str, Any]) -> str:
    """Describe how the stored shards' origin differs from the wanted one. The result is empty if they match."""

    def difference(key: str) -> str:
        if key in (*SPLITS, GENERAL):
            return f"data.{key} has other {'text' if 'vocab_size' in wanted else 'files'}"
        if key == "vocabulary":
            return "data.vocabulary is another"
        name = "the list of data.train's weights" if key == "weights" else f"data.{key}"
        return f"{name} was {stored[key]} and is now {wanted[key]}"

    stored = _LATER_KEYS | stored
    changed = [key for key, value in wanted.items() if key != "edition" and stored.get(key, value) != value]
    changed = [key for key in changed if key != "filter_threshold" or "filter" not in changed]
    if "kind" in changed:
        return difference("kind")
    if "source_lang" in stored.keys() & wanted.keys() and stored.get("edition", 1) != wanted.get("edition", 1):
        return "the shards were read under another release's rules (a new data.dir would be prepared by the run's)"
    return "; ".join(difference(key) for key in changed if not ("vocabulary" in changed and key in VOCABULARY_KEYS))
