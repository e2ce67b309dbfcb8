"""Name the files of a model folder and of a checkpoint, and list a run's checkpoints. This needs no torch."""

from collections.abc import Collection
from pathlib import Path

from polyhead.data_pipeline import vocab
from polyhead.data_pipeline.atomic import CHECKSUMS

CONFIG, WEIGHTS = "config.json", "model.safetensors"
STATE, MOMENTS, CARRIED = "state.json", "optimizer.safetensors", "carried.safetensors"
# Only these are ever deleted from such a folder. Any other file in it is the user's.
MODEL_FILES = (CONFIG, WEIGHTS, *vocab.FILES, CHECKSUMS)
CHECKPOINT_FILES = (STATE, MOMENTS, CARRIED, *MODEL_FILES)


def checkpoint_folders(run: Path) -> dict[int, Path]:
    """Return a run's checkpoint folders by step, oldest first. One that holds only the user's files is left out."""
    found = {}
    for path in (run / "checkpoints").glob("step-*"):
        step = path.name.removeprefix("step-")
        if step.isdecimal() and step == str(int(step)) and holds_any(path, CHECKPOINT_FILES):
            found[int(step)] = path
    return dict(sorted(found.items()))


def holds_any(folder: Path, names: Collection[str]) -> bool:
    return any((folder / name).exists() for name in names)
