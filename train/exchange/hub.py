"""Read the files of a Hugging Face model, from a local folder or from the Hub."""

import json
import os
import pickle
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.imports import require
from polyhead.data_pipeline.progress import Bar
from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.train.exchange import tokenizer
from polyhead.train.storage.model_folder import load_tensors


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None


class Repository:
    """A repository is a model's local folder or its name on the Hub, from which files are downloaded as needed."""

    def __init__(self, name: str) -> None:
        self.name, folder = name, Path(os.path.expanduser(name))
        with _reading(folder):
            self._folder, is_file = folder if folder.is_dir() else None, folder.is_file()
        if is_file:
            raise InputError(f"{name} is a file. Name the model's folder.")
        if not self._folder and not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name, re.ASCII):
            raise InputError(f"there is no folder {name}, and no model of the hub can have that name.")

    @property
    def title(self) -> str:
        """Return the name to credit in a model card. For a folder it omits the path, which is private."""
        return self._folder.resolve().name if self._folder else self.name

    def identity(self) -> list[Any]:
        """Return what changes whenever the model does: its revision on the Hub, or its files' sizes and times."""
        folder = self._file("config.json").parent
        if not self._folder:
            return [str(folder)]
        with _reading(folder):
            files = sorted(path for path in folder.iterdir() if path.is_file())
            return [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in files]

    def find(self, file: str) -> Path | None:
        """Return a file's local path, downloading it if necessary, or None if the repository has no such file."""
        if self._folder:
            with _reading(self._folder / file):
                return self._folder / file if (self._folder / file).is_file() else None
        hub, errors = require("huggingface_hub", "huggingface"), require("huggingface_hub.errors", "huggingface")
        bar = type("Bar", (require("huggingface_hub.utils", "huggingface").tqdm, Bar), {})  # It obeys their settings.
        try:
            return Path(hub.hf_hub_download(self.name, file, tqdm_class=bar))
        except Exception as error:  # Its HTTP client's errors come through, and differ between releases.
            if isinstance(error, errors.EntryNotFoundError) and not isinstance(error, errors.LocalEntryNotFoundError):
                return None
            if getattr(getattr(error.__cause__, "response", None), "status_code", None) == 404:
                return None  # A mirror answers 404 without saying whether the file or the model is missing.
            reason = next((line for line in str(error).splitlines() if line.strip()), type(error).__name__)
            raise InputError(f"{self.name} is no folder, and its {file} cannot be had from the hub: {reason}") from None

    def _file(self, file: str) -> Path:
        if (path := self.find(file)) is None:
            raise InputError(f"{self.name} has no {file}.")
        return path

    def read(self, file: str) -> bytes:
        path = self._file(file)
        with _reading(path):
            return path.read_bytes()

    def record(self, file: str, *, optional: bool = False) -> dict[str, Any]:
        """Return the JSON object in a file. An `optional` file that is missing gives an empty one."""
        if optional and self.find(file) is None:
            return {}
        try:
            record = json.loads(self.read(file))
        except (ValueError, RecursionError) as error:
            raise InputError(f"the {file} of {self.name} is damaged: {error}.") from None
        if not isinstance(record, dict):
            raise InputError(f"the {file} of {self.name} is damaged: it holds no JSON object.")
        return record

    def vocabulary(self, size: int) -> Vocabulary:
        """Return the repository's tokenizer as the vocabulary of a model with `size` embeddings."""
        if not (found := [path for path in map(self.find, tokenizer.SOURCES) if path]):
            raise InputError(f"cannot import {self.name}: it has no tokenizer ({', '.join(tokenizer.SOURCES)}).")
        for file in tokenizer.EXTRAS:  # Downloading these puts them in the same folder as the others.
            self.find(file)
        try:
            return tokenizer.read_tokenizer(found[0].parent, size)
        except ValueError as error:
            raise InputError(f"cannot import {self.name}: {error}.") from None

    def weights(self) -> dict[str, Tensor]:
        """Load the weights from one safetensors file, else from sharded ones, else from pytorch_model.bin."""
        if path := self.find("model.safetensors"):
            return load_tensors(path)
        if parts := self.record("model.safetensors.index.json", optional=True).get("weight_map"):
            paths = [self._file(Path(name).name) for name in sorted(set(parts.values()))]
            return {name: weight for path in paths for name, weight in load_tensors(path).items()}
        if (path := self.find("pytorch_model.bin")) is None:
            raise InputError(f"{self.name} has neither model.safetensors nor pytorch_model.bin.")
        with _reading(path):  # torch reports a damaged file by an OSError too.
            path.open("rb").close()
        try:  # Most OPUS-MT models come only as a pickle. `weights_only` runs none of its code.
            weights = torch.load(path, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, struct.error, OSError, EOFError, RuntimeError, ValueError, LookupError):
            weights = None
        if not isinstance(weights, dict) or not all(isinstance(weight, Tensor) for weight in weights.values()):
            raise InputError(f"{path} is damaged, or holds more than weights, which would be unsafe to load.")
        return weights
