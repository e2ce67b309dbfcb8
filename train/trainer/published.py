"""Let `train.init_from` name a Hugging Face model, which is imported once into the user's cache."""

import json
import logging
import re
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from polyhead.data_pipeline.atomic import Damaged, atomic_folder, explained, json_digest, make_folder
from polyhead.train.storage.layout import CONFIG, MODEL_FILES
from polyhead.train.storage.model_folder import save_model, verify_model

log = logging.getLogger(__name__)


def is_published(name: str) -> bool:
    """Tell whether a name is that of a Hugging Face folder, or else can only be that of a model on the Hub."""
    path = Path(name).expanduser()
    if path.exists():
        with suppress(OSError, ValueError, TypeError):
            return "model_type" in json.loads((path / CONFIG).read_bytes())
        return False
    # A mistyped `runs/mine` is no question for the Hub.
    return bool(re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name, re.ASCII)) and not ("/" in name and path.parent.exists())


def imported(name: str, cache: Path) -> Path:
    """Return the folder of the imported model. Of the ranks that ask at once, one imports it and the others wait."""
    from polyhead.train.exchange import from_huggingface
    from polyhead.train.exchange.hub import Repository

    repository = Repository(name)
    folder = cache / "imported" / json_digest([version("polyhead"), repository.title, repository.identity()])
    make_folder(folder.parent)
    with explained(f"write {folder}"), FileLock(folder.with_suffix(".lock")):
        with suppress(Damaged):
            if verify_model(folder):
                return folder
        log.info("importing %s into %s", name, folder)
        stored = from_huggingface.read(repository)
        with atomic_folder(folder, MODEL_FILES) as partial:
            save_model(partial, stored.metadata, stored.model.state_dict(), stored.vocabulary)
    return folder
