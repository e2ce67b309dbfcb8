"""Import a Hugging Face model, using the module in architectures/ that handles its `model_type`."""

from dataclasses import replace
from pathlib import Path
from typing import cast

from pydantic import ValidationError

from polyhead.data_pipeline.atomic import read_record
from polyhead.data_pipeline.directions import Directions
from polyhead.data_pipeline.errors import InputError
from polyhead.train.exchange.architectures import Architecture, Unsupported, architectures
from polyhead.train.exchange.hub import Repository
from polyhead.train.exchange.usage import DIRECTIONS, DIRECTIONS_VERSION
from polyhead.train.storage.model_folder import StoredModel


def read(repository: Repository) -> StoredModel:
    """Convert the repository's model. Whatever prevents that becomes an InputError with the reason."""
    try:
        stored = _with_exported_directions(_architecture(repository).read(repository), repository)
        for name, weight in stored.model.state_dict().items():
            if not weight.sum().isfinite():
                raise Unsupported(f"the weights that become {name} hold numbers that are not finite")
        return stored
    except Unsupported as error:
        reason = str(error)
    except KeyError as error:
        reason = f"it lacks {error.args[0]}"
    except ValidationError as error:
        problem = error.errors()[0]
        reason = f"{'.'.join(map(str, problem['loc'])) or 'its shape'}: {problem['msg']}"
    except (RuntimeError, IndexError, TypeError, ValueError, AttributeError):
        reason = "its weights, its vocabulary and its config.json do not belong together"
    raise InputError(f"cannot import {repository.name}: {reason}.")


def _with_exported_directions(stored: StoredModel, repository: Repository) -> StoredModel:
    """Return the model with the directions that Polyhead's own export of it lists, if it is such an export."""
    record = repository.record(DIRECTIONS, optional=True)
    if record.get("format") != "polyhead-directions":
        return stored
    record = read_record(cast(Path, repository.find(DIRECTIONS)), "directions", DIRECTIONS_VERSION)
    source, target = record.pop("default")
    known = {"source_lang": source, "target_lang": target, "directions": Directions.model_validate(record)}
    return replace(stored, description=stored.metadata.model_copy(update=known))


def _architecture(repository: Repository) -> Architecture:
    config = repository.record("config.json")
    if "polyhead" in str(config.get("format")):
        raise Unsupported("it is a Polyhead model already")
    known = {kind: architecture for architecture in architectures() for kind in architecture.MODEL_TYPES}
    if (kind := str(config.get("model_type") or "not named")) not in known:
        raise Unsupported(f"its architecture is {kind}, and Polyhead imports {', '.join(sorted(known))}")
    return known[kind]
