"""Refuse to write shards or a run where the next start would read them back as a part of the corpus."""

import glob
import os
from collections.abc import Collection
from contextlib import suppress
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path

from braceexpand import braceexpand

from polyhead.data_pipeline.config import NAMED, Data
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs import naming, remote

_MOST_NAMES = 1000  # A longer list in braces names numbered files, not folders.


def check_apart(config: Data, key: str, place: str, files: Collection[str]) -> None:
    """Raise `InputError` if a corpus has files in the folder `place`, or is a glob that matches the `files` to come.

    `key` is the setting that names `place`. A new folder within a corpus's folder is fine, as readers pass over it.
    """
    for split in config.splits:
        for name in (name for entry in config.corpora(split) for name in (entry.path, entry.source, entry.target)):
            if name and name not in NAMED and any(_covers(one, place, files) for one in _expanded(name)):
                shown = remote.shown(place) if remote.is_url(place) else place
                raise InputError(
                    f"data.{split} could not be told from the files that are written to {key}={shown}. "
                    f"Choose another {key}, or name the corpus's own files. Nothing was written."
                )


def _expanded(name: str) -> list[str]:
    with suppress(ValueError):
        return list(islice(braceexpand(name, escape=False), _MOST_NAMES))
    return [name]


def _covers(name: str, place: str, files: Collection[str]) -> bool:
    if remote.is_url(name) or remote.is_url(place):  # A store's listing includes every folder within.
        inside = f"{place.rstrip('/')}/".startswith(f"{name.rstrip('/')}/")
        return inside or any(_matches(name.split("/"), [*place.rstrip("/").split("/"), file]) for file in files)
    path, folder = (Path(os.path.realpath(os.path.expanduser(p.removeprefix("file://")))) for p in (name, place))
    if folder.is_relative_to(path):
        # Without such files it is a new folder within the corpus, or the name is a prefix, as of corpus.en.
        return any(not (entry.name in files or naming.is_note(entry.name)) for entry in folder.glob("*"))
    if path.exists() or not glob.has_magic(name):
        return False
    return any(_matches(list(path.parts), list(written.parts)) for written in (folder, *(folder / f for f in files)))


def _matches(pattern: list[str], path: list[str]) -> bool:
    """Return whether a glob matches a path. Both are split at their slashes."""
    if not pattern or not path:
        return not path and set(pattern) <= {"**"}
    hidden = path[0].startswith(".") and not pattern[0].startswith(".")
    if pattern[0] == "**":
        return _matches(pattern[1:], path) or (not hidden and _matches(pattern, path[1:]))
    return (pattern[0] == path[0] or (not hidden and fnmatch(path[0], pattern[0]))) and _matches(pattern[1:], path[1:])
