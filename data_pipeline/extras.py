"""Optional dependencies."""

import importlib
from typing import Any

from polyhead.data_pipeline.errors import InputError


def require(module: str, extra: str) -> Any:
    """The module, which the project's extra of that name installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"this needs the library {module.partition('.')[0]}, which cannot be imported ({error}). "
            f"Run pip install '.[{extra}]' in Polyhead's checkout."
        ) from None
