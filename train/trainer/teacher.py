"""Give a student the data and the languages of its teacher, where the user has named none."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from polyhead.data_pipeline.config import AUTO
from polyhead.data_pipeline.directions import stated
from polyhead.data_pipeline.errors import InputError
from polyhead.train.config import Config
from polyhead.train.storage.model_folder import ModelMetadata, find_model
from polyhead.train.storage.run_folder import RunFolder
from polyhead.train.task_config import updated


def adopt(config: Config, typed: Collection[str]) -> Config:
    """Return the config with the first teacher's values for the keys that are not among the `typed` ones."""
    path, changes = Path(config.train.teachers[0]).expanduser(), dict[str, object]()
    if not path.exists():  # It is on the Hub, or is reported later.
        return config
    with suppress(InputError):  # A Hugging Face folder states no languages.
        metadata = ModelMetadata.load(find_model(path, verify=False))
        changes = {key: getattr(metadata, key) for key in ("source_lang", "target_lang")}
    changes = {key: value for key, value in changes.items() if stated(str(value))}
    folder = next((run for run in map(RunFolder, (path, *path.parents[:2])) if run.has_begun()), None)
    if folder and config.data.train is None and not getattr(data := folder.config().data, "directions", None):
        real = [entry for entry in data.corpora("train") if not entry.synthetic]
        changes |= {"train": real or None, "filter": getattr(data, "filter", False)}
        changes |= {split: data.corpora(split) or AUTO for split in ("valid", "test")}
    return updated(config, "data", **{key: value for key, value in changes.items() if f"data.{key}" not in typed})
