"""Infer from a file's name its format, its split, and which side of which parallel corpus it is."""

import re
from dataclasses import dataclass
from posixpath import splitext

from polyhead.data_pipeline.text.languages import EXACT, Languages

COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
_WRAPPERS = re.compile(r"(\.(gz|bz2|xz|zstd?|zip|tar|tgz|tbz2?|txz))+$", re.I)
_ONE_SIDED = re.compile(r"\.(txt|sgml?|xml)$", re.I)
_SGM_ROLE = re.compile(r"[-.](src|ref)(?=[.-]\*)")
_ROLES = {"src": 0, "source": 0, "tgt": 1, "trg": 1, "target": 1}
_HIDDEN = re.compile(r"(^|/)(\.|__MACOSX/)", re.I)
_NOTES = re.compile(
    r"(^|/)_?(read_?me|licen[cs]e|copying|notice|about|notes?|changelog|citation)(\.txt)?$"
    r"|\.(md|rst|pdf|html?|docx?|png|jpe?g|ids|py|sh|ya?ml|ini|db|md5|sha\d*)$",
    re.I,
)
_METADATA = re.compile(r"(^|[-_.])(meta(data)?|scores?|ids|docids?|info|stats|urls|annotations?)([-_.]|$)", re.I)
_SPLITS = {"train": "train(ing)?", "valid": "valid(ation)?|val|dev", "test": "test|tst|devtest"}
# FLORES puts the language first: `eng_Latn.dev`, and in FLORES+ `eng_Latn.jsonl`.
_LANGUAGE_FIRST = re.compile(
    rf"[^.]+(?=\.(?i:{'|'.join(_SPLITS.values())})$)|[a-z]{{3}}_[A-Z][a-z]{{3}}(_\w+)?(?=\.(jsonl|parquet)$)"
)
_ALSO_EXTENSIONS = ("mo", "sh", "in")  # retired codes of Romanian, Serbian and Indonesian


def unwrapped(name: str) -> str:
    """Return the name without the extensions of compressions and archives."""
    return _WRAPPERS.sub("", name)


def extension(name: str) -> str:
    """Return the format's extension in lower case, such as `.tsv` for `a.TSV.gz`."""
    return splitext(unwrapped(name))[1].lower()


def is_hidden(relative_name: str) -> bool:
    return bool(_HIDDEN.search(relative_name))


def is_note(relative_name: str) -> bool:
    """Return whether the file is hidden, or accompanies data as a README, a licence or a script does."""
    return is_hidden(relative_name) or bool(_NOTES.search(unwrapped(relative_name)))


def is_metadata(name: str) -> bool:
    """Return whether the file is named as facts about a corpus are, such as `metadata_dev.tsv` and `x.scores`."""
    return bool(_METADATA.search(name.rpartition("/")[2]))


def splits_in(relative_name: str) -> set[str]:
    """Return the splits that the file is named for, or else those of its nearest folder that is named for any."""
    for part in reversed(relative_name.lower().split("/")):
        if found := {s for s, words in _SPLITS.items() if re.search(f"(?<![a-z])({words})(?![a-z])", part)}:
            return found
    return set()


@dataclass(frozen=True)
class Side:
    """Identifies a file as the source or the target side of a parallel corpus."""

    key: str  # equal for the files of one corpus
    number: int  # 0 for the source
    fit: tuple[int, ...]  # the highest wins where a corpus has several files for this side
    code: str  # the word of the name that shows the side


def slots(name: str, *, language_first: bool = True) -> list[tuple[str, str]]:
    """Return each word of a file's name that could be its language, after the name with a star in that word's place."""
    stem = _ONE_SIDED.sub("", plain := unwrapped(name))
    folder, slash, base = stem.rpartition("/")
    ends = [base.rpartition(".")[2], *re.findall(r"(?<![^\W_])(?=(\w+(?:[-_]\w+)?)$)", base)]
    found = [(f"{folder}{slash}{base.removesuffix(end)}*", end) for end in ends]
    if stem != plain:
        above, _, parent = folder.rpartition("/")
        found.append((f"{above}/*/{base}", parent))
    if language_first and (start := _LANGUAGE_FIRST.match(base)):
        found.append((f"{folder}{slash}*{base[start.end() :]}", start[0]))
    return found


def side(name: str, languages: Languages) -> Side | None:
    """Return the side that a file's name shows, if any.

    It knows names such as `train.en.gz`, `train.en-US.txt`, `train_en.txt`, `test-src.en.sgm`, `train.src`,
    `en/train.txt` and `eng_Latn.dev`.
    """
    for key, word in slots(name, language_first=not languages.first_edition):
        if re.fullmatch(r"[a-z]{2,3}[-_][a-z]{2,3}", word) and _is_language_pair(word, languages):
            return None
        if found := languages.match(word) or (word.lower() in _ROLES and (_ROLES[word.lower()], 0)):
            if word.lower() in _ALSO_EXTENSIONS and found[1] < EXACT and not languages.first_edition:
                continue
            role = _SGM_ROLE.search(key)
            right_role = not role or (role[1] == "ref") == bool(found[0])
            markup = extension(name) in (".sgm", ".sgml", ".xml")
            return Side(_SGM_ROLE.sub("", key) + "<" * markup, found[0], (right_role, found[1], -len(name)), word)
    return None


def _is_language_pair(word: str, languages: Languages) -> bool:
    sides = [languages.match(code) for code in re.split("[-_]", word)]
    return {found[0] for found in sides if found} == {0, 1}


def of_prefix(prefix: str, names: list[str], languages: Languages) -> list[str]:
    """Return those of `names` that are the sides of the corpus `prefix`."""
    sides = {name: found for name in names if name.startswith(prefix) and (found := side(name, languages))}
    for ending in (".*", "_*", "-*", "*", ".*<"):
        if chosen := [name for name, found in sides.items() if found.key == prefix + ending]:
            return chosen
    return []
