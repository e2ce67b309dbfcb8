"""Import modules by name: the files of a drop-in folder, optional libraries, and released modules that have moved."""

import gc
import pkgutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import resolve_name
from types import ModuleType
from typing import Any

from polyhead.data_pipeline.errors import InputError


def modules_in(package: str, suffix: str = "") -> list[str]:
    """List the package's modules whose names end in `suffix`, without that suffix. None of them is imported."""
    names = (module.name for module in pkgutil.iter_modules(import_module(package).__path__) if not module.ispkg)
    return sorted(name.removesuffix(suffix) for name in names if name.endswith(suffix) and name[0] != "_")


def require(module: str, extra: str) -> Any:
    """Import an optional library. If it is missing, the error names the extra that installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"this needs the library {module.partition('.')[0]}, which cannot be imported ({error}). "
            f"Run pip install '.[{extra}]' in Polyhead's checkout."
        ) from None


@contextmanager
def collector_paused() -> Iterator[None]:
    """Keep the garbage collector from running during the block."""
    if was_enabled := gc.isenabled():  # Another thread may have paused it, and will then be the one to resume it.
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def large_imports() -> Iterator[None]:
    """Pause the garbage collector round large imports, whose objects it would otherwise search again and again."""
    with collector_paused():
        try:
            yield
        finally:
            gc.freeze()  # Freezing and thawing moves the new objects to the oldest generation without searching them.
            gc.unfreeze()


def keep_released_paths(package: str, moved: Mapping[str, Sequence[str]]) -> None:
    """Keep the import paths of an earlier release working.

    `moved` maps a module's released path within `package` to the places that hold its contents today. A place is a
    module, or `NAME=module:attribute` for one name that has changed. A leading dot stands for `package`.
    """
    sys.meta_path.append(_MovedModules(package, moved))


class _MovedModules(MetaPathFinder, Loader):
    """This import hook serves a released module path with a module that is filled from the current locations."""

    def __init__(self, package: str, moved: Mapping[str, Sequence[str]]) -> None:
        self._package = package
        self._moved = {f"{package}.{path}": places for path, places in moved.items()}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._moved:
            return None
        return ModuleSpec(name, self, is_package=any(other.startswith(f"{name}.") for other in self._moved))

    def exec_module(self, module: ModuleType) -> None:
        for place in self._moved[module.__name__]:
            released_name, _, place = place.rpartition("=")
            today = pkgutil.resolve_name(resolve_name(place, self._package))
            found = {released_name: today} if released_name else vars(today)
            vars(module).update({name: value for name, value in found.items() if name == "__all__" or name[0] != "_"})
