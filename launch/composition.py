"""From Hydra overrides to a validated config, or to one message that says what is wrong."""

import argparse
import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from typing import Any

from hydra import compose, initialize_config_module
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel, ValidationError
from yaml import YAMLError

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.settings import Entry, kind_of, kinds
from polyhead.launch import installed_variants
from polyhead.train.auto.stand_ins import with_stand_ins
from polyhead.train.config import Config
from polyhead.train.nn.variant import installed
from polyhead.train.task_config import config_of, task_names

# Their values are taken as typed. Hydra's grammar would refuse `=`, `,` and non-ASCII, and read `2024` as a number.
_TEXT_KEYS = re.compile(
    r"\+*(run\.dir|data\.(dir|cache_dir|vocabulary|encoding|field|train|valid|test|\w+_lang)"
    r"|wandb\.(project|entity|name|group)"
    r"|train\.init_from|slurm\.(container|python|partition|prepare_partition|account|qos|time))"
)
_NESTED_KEYS = re.compile(r"\+*data\.(train|valid|test|columns)")
_NESTED_TEXT = re.compile(r"(?P<text>(?:\$\{[^{}]*\}|\{\d+\.\.\d+\}|[^\[\]{},])+)")
_NESTED_TOKEN = re.compile(
    rf"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|(?P<key>\w+\s*:)|[\[\]{{}},\s]|{_NESTED_TEXT.pattern}"""
)


def groups() -> dict[str, list[str]]:
    folders = sorted((f for f in files("polyhead.conf").iterdir() if f.is_dir()), key=lambda f: f.name)
    choices = {f.name: sorted(c.name[:-5] for c in f.iterdir() if c.name.endswith(".yaml")) for f in folders}
    choices["variant"] += installed()
    # These two are for an experiment to choose.
    return {group: names for group, names in choices.items() if names and group not in ("data", "usual_variant")}


def keys() -> list[str]:
    """Of every task."""
    found = []
    choices: dict[str, list[Any]] = {"task": [*map(config_of, task_names())], "data": [*map(kind_of, kinds())]}
    for name, field in Config.model_fields.items():
        for section in choices.get(name, [field.annotation]):
            is_section = isinstance(section, type) and issubclass(section, BaseModel)
            found += [f"{name}.{key}" for key in section.model_fields] if is_section else [name]
    return list(dict.fromkeys(found))


class _Parser(argparse.ArgumentParser):
    def format_help(self) -> str:
        """The keys are listed only when asked for, as that imports every task's config."""
        choices = "\n".join(f"  {group}={'|'.join(names)}" for group, names in groups().items())
        self.epilog = f"groups:\n{choices}\n\nkeys (see docs/config.md):\n" + "\n".join(f"  {key}" for key in keys())
        return super().format_help()


def parser(command: str, description: str | None) -> argparse.ArgumentParser:
    made = _Parser(f"polyhead {command}", description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    made.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    return made


def load_config(overrides: Sequence[str]) -> Config:
    installed_variants.register(overrides)
    try:
        with initialize_config_module("polyhead.conf", version_base="1.3"):
            tree = OmegaConf.to_container(
                compose("train", [*map(quoted, overrides)]), resolve=True, throw_on_missing=True
            )
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise InputError(_explain(error, overrides)) from None
    try:
        config = Config.model_validate(with_stand_ins(tree))
    except ValidationError as error:
        raise InputError(_describe(error.errors())) from None
    if config.train.init_from is None:
        return config
    from polyhead.train import fine_tuning  # it imports torch

    return fine_tuning.adopt(config, {override.partition("=")[0].lstrip("+") for override in overrides})


def quoted(override: str) -> str:
    key, _, value = override.partition("=")
    if _NESTED_KEYS.fullmatch(key) and value.startswith(("[", "{")) and value.rstrip().endswith(("]", "}")):
        return f"{key}={''.join(_quoted_tokens(value))}"
    is_nested = value.startswith(("[", "{")) and value.endswith(("]", "}"))
    if _TEXT_KEYS.fullmatch(key) and value and value != "null" and value[0] not in "'\"" and not is_nested:
        return f"{key}={_as_text(value)}"
    return override


def _quoted_tokens(value: str) -> Iterator[str]:
    """Of a list or a mapping, with each bare value in quotes."""
    at, inside, last = 0, [""], ""
    while token := _NESTED_TOKEN.match(value, at):
        if token["key"] and not (inside[-1] == "{" and last in "{,"):  # the colon is part of a value
            token = _NESTED_TEXT.match(value, at) or token
        text = token[0].strip()
        yield _as_text(text) if token["text"] and text != "null" else token[0]
        inside = [*inside, text] if text in ("[", "{") else inside[:-1] or [""] if text in ("]", "}") else inside
        at, last = token.end(), text or last


def _as_text(value: str) -> str:
    return QuotedString(value, Quote.single).with_quotes()


def _unknown(kind: str, name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(known), 1)
    if close == [name]:
        return f"the {kind} {name} belongs to another task than this experiment's."
    return f"unknown {kind} {name}." + (f" Did you mean {close[0]}?" if close else "")


def _explain(error: Exception, overrides: Sequence[str]) -> str:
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


def _describe(problems: list[Any]) -> str:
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
