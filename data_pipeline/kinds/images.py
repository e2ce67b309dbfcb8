"""Read labelled images from a folder for each class or from IDX files. Shards hold their pixels at the model's size."""

import logging
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from os.path import commonprefix
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from polyhead.data_pipeline.config import Text
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.examples import Examples, Field
from polyhead.data_pipeline.inputs import naming
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.kinds.base.streamed import Streamed
from polyhead.data_pipeline.readers import idx, shapes
from polyhead.data_pipeline.transforms import images
from polyhead.data_pipeline.transforms.classes import Numbering, find_classes, listed, tidy
from polyhead.data_pipeline.transforms.images import Filter, Frame
from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.data_pipeline.vocab.sentence_pieces import cores

log = logging.getLogger(__name__)

_AT_ONCE = 128  # This many images are read and then decoded in parallel.
_SAMPLE = 64  # `channels: auto` looks at up to this many images to tell whether all are grey.
_SPLIT_FOLDERS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}

Side = Annotated[int, pydantic.Field(ge=1, le=4096)]


@dataclass(frozen=True)
class _Source:
    """A source is one labelled image before it is decoded: a file, or an array of pixels."""

    name: str
    label: str
    content: File | np.ndarray

    def read(self) -> bytes | np.ndarray:
        return self.content.head(-1) if isinstance(self.content, File) else self.content

    def decode(self, content: bytes | np.ndarray) -> Any:
        return images.decode(content, self.name) if isinstance(content, bytes) else images.pillow().fromarray(content)


class Config(Streamed):
    """`data.kind=images` provides labelled images for classification.

    An example has the fields `image`, which holds its bytes row by row, and `label`.
    """

    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True)

    unit = "images"
    counted = "label"

    image_size: Side | tuple[Side, Side]
    channels: Literal["auto", 1, 3]
    resample: Filter
    class_names: list[Text] | None

    @property
    def sides(self) -> tuple[int, int]:
        """Return the height and the width."""
        return (self.image_size, self.image_size) if isinstance(self.image_size, int) else self.image_size

    def is_note(self, name: str) -> bool:
        return naming.is_hidden(name) or (naming.is_note(name) and not images.is_image(name))

    def facts(self) -> dict[str, Any]:
        sources = self._sources("train", quiet=True)
        classes = find_classes(source.label for source in sources)
        if self.class_names:
            classes.sort(key=[*map(tidy, self.class_names)].index)
        channels = self.channels
        if channels == "auto":
            sample = sources[:: len(sources) // _SAMPLE + 1]
            channels = 1 if all(source.decode(source.read()).mode == "L" for source in sample) else 3
        frame = Frame(height=self.sides[0], width=self.sides[1], channels=channels, resample=self.resample)
        return {"classes": classes, "images": frame.model_dump()}

    def examples(self, split: str, vocabulary: Vocabulary, facts: Mapping[str, Any]) -> Iterator[Examples]:
        frame, number_of, sources = Frame.of(facts), Numbering(facts["classes"]), iter(self._sources(split))
        with ThreadPoolExecutor(cores(), "images") as pool:
            while some := list(islice(sources, _AT_ONCE)):
                labels = np.array([number_of(source.label, source.name) for source in some], np.int32)
                # Files are read in turn, because a compressed archive cannot seek.
                contents = [source.read() for source in some]
                each = pool.map if isinstance(contents[0], bytes) else map
                pixels = np.stack([*each(lambda source, content: frame.fit(source.decode(content)), some, contents)])
                yield Examples({"image": images.as_field(pixels), "label": Field(labels, np.ones_like(labels))})

    @classmethod
    def show(cls, examples: Examples, vocabulary: Vocabulary, facts: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        return ({"label": facts["classes"][number]} for number in examples["label"].tokens.tolist())

    def _sources(self, split: str, *, quiet: bool = False) -> list[_Source]:
        sources = []
        if self.is_generated(split):
            sources += [_Source("a generated image", *pair) for pair in shapes.generate(split)]
        for files in self.files(split):
            if found := [file for file in files if images.is_image(file.label)]:
                sources += _in_folders(found, split)
            elif found := [file for file in files if idx.is_idx(file.label)]:
                pixels, numbers = idx.read(found)
                sources += [_Source(found[0].name, str(n), image) for n, image in zip(numbers, pixels, strict=True)]
            else:
                such = f", but files such as {files[0].name}" if files else ""
                raise InputError(f"data.{split} holds no images{such}. It should hold a folder of them for each class.")
            if len(found) < len(files) and not quiet:
                taken = set(found)
                others = [file.name for file in files if file not in taken]
                log.warning(f"data.{split} has {len(others):,} files that are not named as images: {others[0]}, ...")
        return [_Source(one.name, self._named(one), one.content) for one in sources] if self.class_names else sources

    def _named(self, source: _Source) -> str:
        """Return the entry of `data.class_names` that an image's numeric label stands for."""
        names = self.class_names or []
        if not (source.label.isdecimal() and int(source.label) < len(names)):
            raise InputError(
                f"data.class_names names the classes 0 to {len(names) - 1}, and {source.name} is of the class "
                f"{listed([source.label])}."
            )
        return names[int(source.label)]


def _in_folders(files: list[File], split: str) -> list[_Source]:
    """Label each image with the name of the first folder below the one that all the images share.

    If the images are all in one folder, its name is their class.
    """
    root = "".join(commonprefix([file.label for file in files]).rpartition("/")[:2])
    paths = [file.label.removeprefix(root).split("/") for file in files]
    folders = {path[0] for path in paths if len(path) > 1}
    if not folders:
        return [_Source(file.name, root.rstrip("/").rpartition("/")[2], file) for file in files]
    if loose := next((file for file, path in zip(files, paths, strict=True) if len(path) == 1), None):
        raise InputError(f"{loose.name} lies beside the folders of the classes. Move it into one, or away.")
    if {folder.lower() for folder in folders} <= _SPLIT_FOLDERS:
        raise InputError(
            f"data.{split} holds the folders {listed(sorted(folders))}, which are splits and not classes. "
            "Name one each in data.train, data.valid and data.test."
        )
    return [_Source(file.name, path[0], file) for file, path in zip(files, paths, strict=True)]
