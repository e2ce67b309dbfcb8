"""Record what a run has written in its folder, so that it never takes a user's file of the same name for its own."""

import logging
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from polyhead.data_pipeline.atomic import Damaged, atomic_write, file_digest, read_record, write_record

log = logging.getLogger(__name__)

LEDGER = ".written.json"
_VERSION = 1


class _Entries(BaseModel):
    """This is what the ledger stores."""

    names: dict[str, list[str]] = {}  # each with the digests that the run's file may have, or none if any will do
    had_checkpoints: bool = False


class Ledger:
    """Lists the optional files and folders that a run has written, and notes whether it has ever saved a checkpoint.

    A name is entered before its file is written, so that a kill between the two leaves nothing unaccounted for.
    """

    def __init__(self, run: Path) -> None:
        self._run, self._entries, self.exists = run, _Entries(), False
        with suppress(Damaged, ValidationError):  # `RunFolder.claim` makes up for one that is missing or damaged.
            self._entries = _Entries.model_validate(read_record(run / LEDGER, "ledger", _VERSION))
            self.exists = True

    @property
    def had_checkpoints(self) -> bool:
        return self._entries.had_checkpoints

    def note_checkpoint(self) -> None:
        if not self.had_checkpoints:
            self._entries.had_checkpoints = True
            self._save()

    def owns(self, name: str) -> bool:
        """Return whether the run wrote what is now under this name."""
        digests, path = self._entries.names.get(name), self._run / name
        return digests is not None and (not digests or (path.is_file() and file_digest(path) in digests))

    def claim(self, *names: str) -> None:
        """Enter these names as the run's own, whatever they come to hold."""
        if not self.exists or any(self._entries.names.get(name) != [] for name in names):
            self._entries.names |= {name: [] for name in names}
            self._save()

    def adopt(self, digests: dict[str, str]) -> None:
        """Enter files as the run's own for as long as they have these digests."""
        self._entries.names |= {name: [digest] for name, digest in digests.items()}
        self._save()

    def write(self, name: str, text: str) -> str:
        """Write a text file, and return the text's digest. A file that is not the run's stays, with a warning."""
        path = self._run / name
        try:
            with atomic_write(path) as partial:
                partial.write_text(text, encoding="utf-8")
                digest, before = file_digest(partial), [file_digest(path)] if path.is_file() else []
                if path.exists() and before != [digest] and not self.owns(name):
                    raise FileExistsError
                self._entries.names[name] = [*before, digest]
                self._save()
        except FileExistsError:
            log.warning(
                "%s is not what this run wrote, so it stays. Move it and repeat the command for the run's.", path
            )
        return digest

    def _save(self) -> None:
        write_record(self._run / LEDGER, "ledger", _VERSION, self._entries.model_dump(), sealed=True)
        self.exists = True
