"""Open archives, and pick the reader of each file's format."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from os.path import commonprefix

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs import archives, naming
from polyhead.data_pipeline.inputs.decoding import unicode_encoding
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.locate import IsNote, Place, select
from polyhead.data_pipeline.inputs.reading import NoCorpus, Pair, ReadOptions
from polyhead.data_pipeline.readers import delimited, json, mo, parquet, po, samples, sgm, tmx, wmt_xml, xliff, xlsx
from polyhead.data_pipeline.text.languages import Languages

Reader = Callable[[File, ReadOptions], Iterator[Pair]]

_BY_EXTENSION: dict[str, Reader] = {
    **dict.fromkeys((".tsv", ".tab", ".csv"), delimited.read),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), json.read),
    **dict.fromkeys((".xlf", ".xliff", ".sdlxliff", ".mxliff", ".mqxliff"), xliff.read),
    **dict.fromkeys((".xlsx", ".xlsm"), xlsx.read),
    ".parquet": parquet.read,
    ".po": po.read,
    ".pot": po.read,
    ".tmx": tmx.read,
}
_BY_ROOT: dict[str, Reader] = {"tmx": tmx.read, "xliff": xliff.read, "dataset": wmt_xml.read}
_FOREIGN = {
    b"\xd0\xcf\x11\xe0": "an old or encrypted Office file. Save it as xlsx or CSV",
    b"7z\xbc\xaf": "a 7z archive. Unpack it first",
    b"Rar!\x1a": "a RAR archive. Unpack it first",
    b"version https://git-lfs": "a pointer of Git LFS. Fetch the file with git lfs pull",
}
_ARCHIVE = re.compile(r"\.(zip|tar|tgz|tbz2?|txz)(\.(gz|bz2|xz|zst))?$", re.I)
_ROOT = re.compile(r"\s*(?:(?:<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^>\[]*(?:\[.*?\]\s*)?>)\s*)*+<(?:\w+:)?(\w+)", re.S)


def has_known_extension(name: str) -> bool:
    """Return whether the extension is that of a format which holds both sides of a corpus."""
    return naming.extension(name) in {*_BY_EXTENSION, ".mo", ".gmo"}


def is_sgm(file: File) -> bool:
    """Return whether one of two aligned files is SGM rather than plain text."""
    is_named = naming.extension(file.label) in (".sgm", ".sgml", ".xml")
    return is_named or (file.path is not None and sgm.is_sgm(start_text(file.head())))


def start_text(head: bytes) -> str:
    """Return the first bytes of a file as text that is good enough to recognise its format by."""
    return head.decode(unicode_encoding(head) or "utf-8", "replace").removeprefix("\ufeff")


def reader_of(file: File) -> Reader:
    """Return the reader of a file's format, judging by its magic bytes, then its extension, then its first text."""
    head, extension = file.head(1 << 14), naming.extension(file.label)
    for magic, what in _FOREIGN.items():
        if head.startswith(magic):
            raise NoCorpus(f"{file.name} is {what}.")
    if archives.is_zip(head):
        return xlsx.read
    if archives.is_tar(head):
        return samples.read
    if head.startswith(b"PAR1\x15"):
        return parquet.read
    if mo.is_mo(head):
        return mo.read
    if extension in _BY_EXTENSION:
        return _BY_EXTENSION[extension]
    start = start_text(head)
    root = _ROOT.match(start)
    if root and root[1] in _BY_ROOT:
        return _BY_ROOT[root[1]]
    if po.is_po(start):
        return po.read
    if sgm.is_sgm(start):
        raise NoCorpus(f"{file.name} is one side of a test set. Name both, as {{source:FILE,target:FILE}}.")
    if root and (extension == ".xml" or root[1].lower() == "html" or start.startswith("<?xml")):
        raise NoCorpus(f"{file.name} is markup with the root <{root[1][:40]}>, and not TMX, XLIFF or WMT's XML.")
    if re.match(r'\s*(\[\s*)?(\{\s*"[^"]*"\s*:|\[\s*"[^\t]*$)', start[:300].partition("\t")[0]):
        return json.read
    if "\0\0" in start:
        raise NoCorpus(f"{file.name} is no text, and in no format that holds a corpus.")
    return delimited.read


@dataclass(frozen=True)
class _Archive:
    """Looks up the names of an archive's members, as a `Tree`."""

    names: list[str]

    def is_file(self, name: str) -> bool:
        return name in self.names

    def beside(self, name: str) -> list[str]:
        return self.names

    def under(self, name: str) -> list[str]:
        return [other for other in self.names if other.startswith(name.rstrip("/") + "/")]

    def matching(self, pattern: str) -> list[str]:
        return [name for name in self.names if fnmatchcase(name, pattern)]


def opened(place: Place, languages: Languages | None, is_note: IsNote = naming.is_note) -> list[File]:
    """Return the files at `place`, with each archive replaced by its members."""
    files = place.files
    for file in files:
        file.probe()
    if place.inside:
        (archive,) = files
        members = {file.name.removeprefix(f"{archive.name}/"): file for file in archives.members(archive)}
        if not (chosen := select(place.inside, _Archive(list(members)), languages, is_note)):
            raise InputError(f"{archive.name} holds no {place.inside}. It has {', '.join(list(members)[:8])}.")
        files = [members[name] for name in chosen]
    return [inner for file in files for inner in _unpacked(file, languages, is_note)]


def _unpacked(file: File, languages: Languages | None, is_note: IsNote) -> Iterator[File]:
    """Yield the file itself or, if it is an archive, all the files that it holds."""
    named_as_archive = _ARCHIVE.search(file.name)
    # To look into a member of a compressed tar is to decompress all that lies before it.
    head = file.head() if file.path or named_as_archive else b""
    if archives.is_zip(head):
        is_archive = not xlsx.is_workbook(file)
    elif archives.is_tar(head):
        is_archive = not samples.is_webdataset(file)
    elif named_as_archive:
        raise InputError(f"{file.name} is named as an archive, but its first bytes are not those of one.")
    else:
        is_archive = False
    if not is_archive:
        yield file
        return
    members = [one for one in archives.members(file) if not is_note(one.name.removeprefix(f"{file.name}/"))]
    if len(members) == 1 and languages and naming.side(file.label, languages):  # train.en.zip, beside train.de.zip
        is_table = naming.extension(members[0].label) in _BY_EXTENSION or naming.extension(file.label) == ""
        members = members if is_table else [replace(members[0], label=file.label)]
    for member in members:
        yield from _unpacked(member, languages, is_note)


def for_split(files: list[File], split: str, reading: ReadOptions) -> list[File]:
    """Drop the files that are named for another split, provided that some are named for this one."""
    shared = commonprefix([file.label for file in files]).rpartition("/")[0]
    splits = {file: naming.splits_in(file.label.removeprefix(shared)) for file in files}
    if reading.first_edition:
        splits |= {file: set() for file in files if "devtest" in file.label.removeprefix(shared).lower()}
    others = [file for file, named in splits.items() if named and split not in named]
    if not others or not any(split in named for named in splits.values()):
        return files
    names = ", ".join(file.label.removeprefix(f"{shared}/") for file in others[:6]) + ", ..." * (len(others) > 6)
    reading.tell(f"data.{split} leaves out the files of other splits: {names}")
    return [file for file, named in splits.items() if not named or split in named]
