"""Resolve a path, a prefix, a glob, a folder or a URL to local files.

Remote files are downloaded, but no file is opened.
"""

import glob
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Protocol

from braceexpand import braceexpand

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs import limits, naming, remote
from polyhead.data_pipeline.inputs.download import download, place_of
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.text.languages import Languages

_BRACES = re.compile(r"\{[^{}]*(\.\.|,)[^{}]*\}")
_ARCHIVE = re.compile(r"(.+?\.(?:zip|tar|tgz|tbz2?|txz|tar\.(?:gz|bz2|xz|zst)))/(.+)", re.I | re.S)

IsNote = Callable[[str], bool]  # whether a file of a folder or an archive, by its name within, is no part of the data


@dataclass(frozen=True)
class Place:
    """Holds the files that one name in the config resolves to."""

    files: list[File]
    inside: str = ""  # a name within the one file, which is an archive


class Tree(Protocol):
    """Looks up names in a file system, an object store, a web server or an archive."""

    def is_file(self, name: str) -> bool: ...

    def beside(self, name: str) -> list[str]:
        """Return the files among which the other side of `name`, or the files of that prefix, would be."""

    def under(self, name: str) -> list[str]:
        """Return all files below a folder."""

    def matching(self, pattern: str) -> list[str]: ...


def select(name: str, tree: Tree, languages: Languages | None, is_note: IsNote = naming.is_note) -> list[str]:
    """Return the files that `name` means.

    With `languages`, one side of a parallel corpus brings the other, and a prefix brings both.
    """

    if tree.is_file(name):
        return _with_partners([name], tree, languages)
    if languages and (chosen := naming.of_prefix(name, tree.beside(name), languages)):
        return chosen
    folder = name.rstrip("/") + "/"
    if found := sorted(file for file in tree.under(name) if not is_note(file.removeprefix(folder))):
        return found
    if _BRACES.search(name):
        with suppress(ValueError):
            listed = list(islice(braceexpand(name, escape=False), limits.NAMES + 1))
            if len(listed) > limits.NAMES:
                raise limits.exceeded(remote.shown(name), "what the braces stand for", limits.NAMES, "names")
            if name not in listed:
                return [file for one in listed for file in select(one, tree, languages) or _missing(one, languages)]
    matches = sorted(tree.matching(name)) if glob.has_magic(name) else []
    found = [file for match in matches for file in ([match] if tree.is_file(match) else select(match, tree, None))]
    return _with_partners([file for file in found if not is_note(file.rpartition("/")[2])], tree, languages)


def _with_partners(names: list[str], tree: Tree, languages: Languages | None) -> list[str]:
    if languages is None:
        return names
    have = {(side.key, side.number): name for name in names if (side := naming.side(name, languages))}
    wanted = {(key, 1 - number): name for (key, number), name in have.items() if (key, 1 - number) not in have}
    one_of_each_folder = {name.rpartition("/")[0]: name for name in wanted.values()}.values()
    near = (other for name in one_of_each_folder for other in tree.beside(name))
    return [*names, *(n for n in near if (side := naming.side(n, languages)) and (side.key, side.number) in wanted)]


def _missing(name: str, languages: Languages | None) -> list[str]:
    name = remote.shown(name) if remote.is_url(name) else name
    if languages is None or glob.has_magic(name):
        raise InputError(f"there is no file {name}.")
    if os.path.isdir(name):
        raise InputError(f"the folder {name} holds no corpus.")
    raise InputError(
        f"there is no file or folder {name}, and no pair {name}.{languages.source} and {name}.{languages.target}."
    )


def locate(name: str, languages: Languages | None, cache: Path, is_note: IsNote = naming.is_note) -> Place:
    """Return the files that `name` means, after downloading those behind a URL into `cache`."""
    tree: Tree
    fetch: Callable[[str], File]
    if remote.is_url(name):
        server = remote.Server.of(name)
        tree = _Store(server) if isinstance(server, remote.FileSystem) else _Web(server, languages, cache)

        def fetch(url: str) -> File:
            return File.at(download(url, cache, server=server), remote.shown(url))
    else:
        name, tree, fetch = os.path.expanduser(name.removeprefix("file://")), _Disk(), lambda n: File.at(Path(n), n)
        if os.path.exists(name) and not (os.path.isfile(name) or os.path.isdir(name)):
            raise InputError(f"{name} is a pipe or a device, and a corpus is read more than once. Save it as a file.")
    try:
        if (split := _ARCHIVE.fullmatch(name)) and tree.is_file(split[1]):
            return Place([fetch(split[1])], split[2])
        names = select(name, tree, languages, is_note)
    except remote.Unreachable as error:
        raise InputError(str(error)) from None
    if not names and isinstance(tree, _Web) and tree.refusals:
        raise tree.refusals[0]
    return Place([fetch(one) for one in dict.fromkeys(names or _missing(name, languages))])


class _Disk:
    """Looks up names in the local file system."""

    def is_file(self, name: str) -> bool:
        return os.path.isfile(name)

    def beside(self, name: str) -> list[str]:
        folder, slash, _ = name.rpartition("/")
        try:
            with os.scandir(folder + slash or ".") as entries:
                return sorted(folder + slash + entry.name for entry in entries if entry.is_file())
        except (OSError, ValueError):
            return []

    def under(self, name: str) -> list[str]:
        def refuse(error: OSError) -> None:
            raise InputError(f"cannot read {error.filename}: {error.strerror}.")

        found, seen = [], set()
        for folder, folders, files in os.walk(name, onerror=refuse, followlinks=True) if os.path.isdir(name) else ():
            # Links may lead in a circle, and a run may keep its shards among the text.
            ours = {".prepare.lock", "run.json", "train.sbatch", ".written.json"}.intersection(files)
            if (real := os.path.realpath(folder)) in seen or (ours and folder != name):
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(inner for inner in folders if not inner.startswith("."))
            found += [os.path.join(folder, file) for file in files]
        return [file for file in found if os.path.isfile(file) or not os.path.exists(file)]

    def matching(self, pattern: str) -> list[str]:
        return glob.glob(pattern, recursive=True)


@dataclass(frozen=True)
class _Store:
    """Looks up names in an object store such as S3, through fsspec."""

    server: remote.FileSystem

    def _urls(self, name: str, paths: Callable[[], list[str]]) -> list[str]:
        def listed() -> list[str]:
            with suppress(FileNotFoundError):
                return paths()
            return []

        root = name.removesuffix("/").removesuffix(self.server.fs._strip_protocol(name))
        return sorted(root + path for path in self.server.call(name, listed))

    def is_file(self, name: str) -> bool:
        return self.server.stat(name) is not None

    def beside(self, name: str) -> list[str]:
        fs, folder = self.server.fs, name.rpartition("/")[0]
        if folder.endswith("/") or glob.has_magic(folder):
            return []
        return self._urls(name, lambda: [info["name"] for info in fs.ls(folder, detail=True) if info["type"] == "file"])

    def under(self, name: str) -> list[str]:
        return [] if glob.has_magic(name) else self._urls(name, lambda: self.server.fs.find(name))

    def matching(self, pattern: str) -> list[str]:
        return self._urls(pattern, lambda: self.server.fs.glob(pattern))


@dataclass(frozen=True)
class _Web:
    """Looks up names on a web server. It cannot list its files, so the likely names are tried."""

    server: remote.Server
    languages: Languages | None
    cache: Path
    refusals: list[InputError] = field(default_factory=list)

    def is_file(self, name: str) -> bool:
        if _BRACES.search(name):
            return False
        try:
            return os.path.exists(place_of(name, self.cache)) or self.server.stat(name) is not None
        except remote.Refused as refusal:  # a bucket answers so for a name that it lacks, such as a prefix
            self.refusals.append(refusal)
            return False

    def beside(self, name: str) -> list[str]:
        if self.languages is None or _BRACES.search(name):
            return []
        codes = (self.languages.source, self.languages.target)
        if side := naming.side(name, self.languages):
            before, _, after = name.rpartition(codes[side.number])
            partner = before + codes[1 - side.number] + after
            tries = [[partner.replace("-src.", "-ref."), partner]] if before else []
        else:
            tries = [[f"{name}.{code}{ending}" for ending in ("", *naming.COMPRESSED)] for code in codes]
        tries = [sorted(urls, key=lambda url: not os.path.exists(place_of(url, self.cache))) for urls in tries]
        return [url for urls in tries for url in islice(filter(self.is_file, urls), 1)]

    def under(self, name: str) -> list[str]:
        return []

    def matching(self, pattern: str) -> list[str]:
        return []
