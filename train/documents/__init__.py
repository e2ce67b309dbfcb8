"""Translate a document and keep its format. Each file in `formats/` reads and writes one format."""

from importlib import import_module
from pathlib import PurePath

from polyhead.data_pipeline.inputs.file import File
from polyhead.train.documents.segments import Translate, Translation

SUFFIXES = {
    "html": (".html", ".htm", ".xhtml"),
    "markdown": (".md", ".markdown"),
    "po": (".po", ".pot"),
    "srt": (".srt",),
    "vtt": (".vtt",),
    "xliff": (".xlf", ".xliff", ".sdlxliff", ".mqxliff"),
}
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")


def format_of(name: str) -> str | None:
    """Return the format that a file's name shows, or None for any other file."""
    path = PurePath(name.lower())
    suffix = PurePath(path.stem).suffix if path.suffix in _COMPRESSED else path.suffix
    return next((kind for kind, suffixes in SUFFIXES.items() if suffix in suffixes), None)


def translate_document(file: File, kind: str, translate: Translate, languages: tuple[str, str]) -> bytes:
    """Return the translated document, or raise `InputError` if it is damaged or in other languages than the model."""
    module = import_module(f"{__name__}.formats.{kind}")
    return bytes(module.translated(Translation(file, translate, *languages)))
