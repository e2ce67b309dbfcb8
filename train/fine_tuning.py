"""`train.init_from`: a new run that starts from a model's weights, with its sizes and its vocabulary.

The run keeps a copy of that model, because the original may be a checkpoint that its own run later deletes.
"""

from collections.abc import Collection
from pathlib import Path

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.files import whole_folder
from polyhead.train.config import Config
from polyhead.train.model_folder import Description, StoredModel, find_model, save_model

INITIAL = "initial"


def adopt(config: Config, typed: Collection[str]) -> Config:
    """The config with the model's own settings. `typed` are the keys that the user set, which must not differ."""
    if "data.vocabulary" in typed:
        raise InputError("train.init_from brings its own vocabulary. Drop data.vocabulary.")
    run = config.run.path
    begun = (run / "config.yaml").exists() and (run / INITIAL).exists()
    source = run / INITIAL if begun else find_model(Path(str(config.train.init_from)).expanduser())
    theirs = {key: value for key, value in Description.load(source).model if not key.endswith("dropout")}
    for key, value in theirs.items():
        chosen = f"model.{key}" in typed or ("model" in typed and key in ("width", "encoder_layers", "decoder_layers"))
        if chosen and getattr(config.model, key) != value:
            raise InputError(
                f"model.{key} is {getattr(config.model, key)}, but the model in train.init_from has {value}. "
                "Leave the sizes to train.init_from."
            )
    data = config.data.model_copy(update={"vocabulary": str(source)})
    return config.model_copy(update={"model": config.model.model_copy(update=theirs), "data": data})


def keep_copy(config: Config) -> None:
    source, copy = Path(str(config.data.vocabulary)), config.run.path / INITIAL
    if source != copy:
        stored = StoredModel.load(source)
        with whole_folder(copy) as partial:
            save_model(partial, stored.description, stored.model.state_dict(), stored.vocabulary)
