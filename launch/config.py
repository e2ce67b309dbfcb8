"""Turn Hydra overrides into a validated config, or into one error message that says what is wrong.

`load_config` does the work. This module also lists the config's groups and keys for `--help`, quotes values that
Hydra's grammar would misread, and offers variants from installed packages as choices of `variant=`.
"""

import argparse
import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from typing import Any

from hydra import compose, initialize_config_module
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel, ValidationError
from yaml import YAMLError

from polyhead.data_pipeline.config import Entry, kind_of, kinds
from polyhead.data_pipeline.errors import InputError
from polyhead.train.auto.placeholders import with_placeholders
from polyhead.train.config import Config
from polyhead.train.nn.variant import find, installed
from polyhead.train.task_config import config_of, task_names

# The values of these keys are taken literally. Hydra's grammar would refuse `=`, `,` and non-ASCII characters, and
# would read `2024` as a number.
_TEXT_KEYS = re.compile(
    r"\+*(run\.dir|data\.(dir|cache_dir|vocabulary|encoding|field|train|valid|test|general|\w+_lang)"
    r"|data\.monolingual\.\w+|train\.teacher"
    r"|wandb\.(project|entity|name|group)"
    r"|train\.init_from|slurm\.(container|python|partition|prepare_partition|account|qos|time))"
)
_NESTED_KEYS = re.compile(r"\+*(data\.(train|valid|test|general|columns|directions|related)|train\.teacher)")
_NESTED_TEXT = re.compile(r"(?P<text>(?:\$\{[^{}]*\}|\{\d+\.\.\d+\}|[^\[\]{},])+)")
_NESTED_TOKEN = re.compile(
    rf"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|(?P<key>\w+\s*:)|[\[\]{{}},\s]|{_NESTED_TEXT.pattern}"""
)


def groups() -> dict[str, list[str]]:
    """Return the config groups that a user may choose from, each with the names of its choices."""
    folders = sorted((f for f in files("polyhead.conf").iterdir() if f.is_dir()), key=lambda f: f.name)
    choices = {f.name: sorted(c.name[:-5] for c in f.iterdir() if c.name.endswith(".yaml")) for f in folders}
    choices["variant"] += installed()
    # The groups `data` and `usual_variant` are left out, because the experiment chooses them.
    return {group: names for group, names in choices.items() if names and group not in ("data", "usual_variant")}


def keys() -> list[str]:
    """Return every dotted config key, including those of every task and every kind of data."""
    found = []
    choices: dict[str, list[Any]] = {"task": [*map(config_of, task_names())], "data": [*map(kind_of, kinds())]}
    for name, field in Config.model_fields.items():
        for section in choices.get(name, [field.annotation]):
            is_section = isinstance(section, type) and issubclass(section, BaseModel)
            found += [f"{name}.{key}" for key in section.model_fields] if is_section else [name]
    return list(dict.fromkeys(found))


class _Parser(argparse.ArgumentParser):
    """Parses a command's arguments, and ends its help with the config's groups and keys."""

    def convert_arg_line_to_args(self, arg_line: str) -> list[str]:
        """Take each line of an `@FILE` as one argument, without a shell's quoting. Skip blank lines and comments."""
        return [line] if (line := arg_line.strip()) and not line.startswith("#") else []

    def format_help(self) -> str:
        """List the keys only now that help is asked for, because that imports every task's config."""
        choices = "\n".join(f"  {group}={'|'.join(names)}" for group, names in groups().items())
        self.epilog = f"groups:\n{choices}\n\nkeys (see docs/config.md):\n" + "\n".join(f"  {key}" for key in keys())
        return super().format_help()


def overrides_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    """Return an argument parser for a command that takes Hydra overrides."""
    made = _Parser(f"polyhead {command}", description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    made.fromfile_prefix_chars = "@"
    made.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides, or @FILE with one a line")
    return made


def load_config(overrides: Sequence[str]) -> Config:
    """Compose `conf/train.yaml` with the overrides and validate it, or raise `InputError`.

    Keys that are `auto` hold placeholders until `resolve_auto`. With `train.init_from`, the config takes that model's
    sizes and vocabulary.
    """
    _register_variants(overrides)
    try:
        with initialize_config_module("polyhead.conf", version_base="1.3"):
            tree = OmegaConf.to_container(
                compose("train", [*map(quoted, overrides)]), resolve=True, throw_on_missing=True
            )
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise InputError(_explain_hydra_error(error, overrides)) from None
    try:
        config = Config.model_validate(with_placeholders(tree))
    except ValidationError as error:
        raise InputError(_explain_validation_errors(error.errors())) from None
    typed = {override.partition("=")[0].lstrip("+") for override in overrides}
    if config.train.teachers:
        from polyhead.train.trainer import teacher

        config = teacher.adopt(config, typed)
    if config.train.init_from is None:
        return config
    from polyhead.train.trainer import fine_tuning  # it imports torch

    return fine_tuning.adopt(config, typed)


def quoted(override: str) -> str:
    """Return the override with its value in quotes if its key takes literal text, such as a path."""
    key, _, value = override.partition("=")
    if _NESTED_KEYS.fullmatch(key) and value.startswith(("[", "{")) and value.rstrip().endswith(("]", "}")):
        return f"{key}={''.join(_quoted_tokens(value))}"
    is_nested = value.startswith(("[", "{")) and value.endswith(("]", "}"))
    if _TEXT_KEYS.fullmatch(key) and value and value != "null" and value[0] not in "'\"" and not is_nested:
        return f"{key}={as_text(value)}"
    return override


def _quoted_tokens(value: str) -> Iterator[str]:
    """Yield the tokens of a list or a mapping, with each bare value in quotes."""
    at, inside, last = 0, [""], ""
    while token := _NESTED_TOKEN.match(value, at):
        if token["key"] and not (inside[-1] == "{" and last in "{,"):  # the colon is part of a value
            token = _NESTED_TEXT.match(value, at) or token
        text = token[0].strip()
        yield as_text(text) if token["text"] and text != "null" else token[0]
        inside = [*inside, text] if text in ("[", "{") else inside[:-1] or [""] if text in ("]", "}") else inside
        at, last = token.end(), text or last


def as_text(value: str) -> str:
    return QuotedString(value, Quote.single).with_quotes()


def _unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Return the message for an unknown name, which suggests the closest known one."""
    close = difflib.get_close_matches(name, list(known), 1)
    if close == [name]:
        return f"the {kind} {name} belongs to another task than this experiment's."
    return f"unknown {kind} {name}." + (f" Did you mean {close[0]}?" if close else "")


def _explain_hydra_error(error: Exception, overrides: Sequence[str]) -> str:
    """Turn an error from composing the config into one message for the user."""
    if isinstance(error, OverrideParseException):
        return f"cannot read the override {error.override}. Write KEY=VALUE, and quote a value with special characters."
    for key, _, value in (override.partition("=") for override in overrides):
        for name in map(str.strip, value.strip("[]").split(",")):
            if isinstance(error, MissingConfigException) and error.missing_cfg_file == f"{key}/{name}":
                choices = groups().get(key, error.options or [])
                return f"{_unknown(key, name, choices)} The choices are {', '.join(choices)}."
        if f"Could not override '{key}'" in str(error):
            return _unknown("key", key, [*keys(), *groups()])
    return " ".join(str(error).split("\n\n")[0].split()[:60]) or repr(error.__cause__)


def _explain_validation_errors(problems: list[Any]) -> str:
    """Turn pydantic's validation errors into one message for the user."""
    first = problems[0]
    key = ".".join(map(str, first["loc"][:2]))
    if first["type"] == "value_error":
        return f"{first['ctx']['error']}."
    if stray := next((p for p in problems if p["type"] == "extra_forbidden" and "Entry" in p["loc"]), None):
        return f"in data.{stray['loc'][1]}: {_unknown('key', stray['loc'][-1], Entry.model_fields)}"
    if wrong := next((p for p in problems if "Entry" in p["loc"][:-1]), None):
        name = wrong["loc"][wrong["loc"].index("Entry") + 1]
        return f"in data.{wrong['loc'][1]}: {name}={wrong['input']} is impossible: {wrong['msg'].lower()}."
    if key == "data.columns":
        return "data.columns should be two names or two numbers, as in data.columns=[2,3]."
    if first["type"] == "extra_forbidden":
        return _unknown("key", key, keys())
    if first["type"] == "missing" and len(first["loc"]) <= 2:
        return f"{key} is not set."
    # A key that takes several forms fails once for each.
    wishes = dict.fromkeys(p["msg"].removeprefix("Input should ") for p in problems if p["loc"][:2] == first["loc"][:2])
    return f"{key}={first['input']} is impossible: it should {' or '.join(wishes)}.".replace(
        "it should String should", "it should"
    )


def _register_variants(overrides: Sequence[str]) -> None:
    """Register the chosen variants of installed packages with Hydra, with their default settings.

    Only those that are chosen are imported, so a broken package harms no other run.
    """
    chosen = {name for o in overrides if o.startswith("variant=") for name in re.findall(r"[\w.-]+", o[8:])}
    for name in chosen.intersection(installed() if chosen else ()):
        try:
            fields = find(name).model_fields
        except ValueError as error:
            raise InputError(f"{error}.") from None
        settings = {
            key: "???" if field.is_required() else field.get_default(call_default_factory=True)
            for key, field in fields.items()
        }
        ConfigStore.instance().store(name, {"model": {"variants": {name: settings}}}, "variant", "_global_")
