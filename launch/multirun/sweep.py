"""Expand a Hydra sweep into a list of runs, which have one folder each and share their shards and a W&B group."""

import hashlib
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob
from hydra.errors import HydraException

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.config import groups, load_config, quoted
from polyhead.launch.multirun import table3
from polyhead.train.config import Config
from polyhead.train.storage.stages import Table


@dataclass(frozen=True)
class SweepRun:
    """Holds one run of a sweep: the overrides that start it, and the config that they compose."""

    overrides: list[str]
    config: Config

    @classmethod
    def of(cls, overrides: Sequence[str]) -> "SweepRun":
        return cls(list(overrides), load_config(overrides))


def single(overrides: Sequence[str]) -> SweepRun:
    """Return the one run of a command without `-m`."""
    if any(override.startswith(f"{table3.KEY}=") for override in overrides):
        raise InputError(f"{table3.KEY}= names many runs. Add -m to sweep them.")
    return SweepRun.of(overrides)


def expand(overrides: Sequence[str]) -> tuple[list[SweepRun], Path]:
    """Return a sweep's runs, and the folder that holds them.

    Each run's folder is named after its swept values, so a sweep can be widened without repeating finished runs.
    """
    members, parent = [], None
    for chosen, name in _runs(overrides):
        config = load_config(chosen)
        parent = parent or config.run.path
        placed = {"run.dir": parent / name, "wandb.group": config.wandb.group or parent.resolve().name}
        if config.data.dir == f"{config.run.dir}/data" and not config.has_stages:
            placed["data.dir"] = parent / f"data-{_digest(config.data.model_dump_json(exclude={'dir'}))}"
        kept = [override for override in chosen if override.partition("=")[0] not in placed]
        members.append(SweepRun.of([*kept, *(f"{key}={value}" for key, value in placed.items())]))
    if len({member.config.run.dir for member in members}) < len(members):
        raise InputError("the sweep names one value twice.")
    return members, parent or Path()


def by_data(members: Sequence[SweepRun]) -> dict[str, list[SweepRun]]:
    """Group the runs by `data.dir`, and raise `InputError` if runs that share one differ in their data."""
    found: dict[str, list[SweepRun]] = {}
    for member in members:
        sharing = found.setdefault(member.config.data.dir, [])
        if sharing and sharing[0].config.data != member.config.data:
            raise InputError(f"the sweep's runs differ in their data, so they cannot share {member.config.data.dir}.")
        sharing.append(member)
    return found


def table(members: Sequence[SweepRun], failed: Collection[str]) -> Table:
    """Return a row for each run with its final scores. `failed` holds the folder names of those that failed."""
    from polyhead.train.storage.run_folder import RunFolder

    rows = []
    for config in (member.config for member in members):
        name = config.run.path.name
        if name in failed or not (results := RunFolder(config.run.path).results()):
            rows.append({"Run": name, "Steps": "failed" if name in failed else "unfinished"})
            continue
        rows.append({"Run": name, "Steps": f"{results['step']:,}", "Minutes": f"{results['minutes']:.1f}"})
        for split, key in product(("valid", "test"), dict.fromkeys([*config.task.metrics, "loss"])):
            if (value := results.get(split, {}).get(key)) is not None:
                metric = config.task.metric(key)
                rows[-1][f"{split} {metric.title}"] = format(value, metric.digits)
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    cells = ([row.get(heading, "") for heading in headings] for row in rows)
    return Table(f"The runs in {members[0].config.run.path.parent}", [headings, *cells])


def _runs(overrides: Sequence[str]) -> Iterator[tuple[list[str], str]]:
    """Yield the overrides and the folder name of each run."""
    tables = [override.partition("=")[2] for override in overrides if override.startswith(f"{table3.KEY}=")]
    choices = [_choices(override) for override in overrides if not override.startswith(f"{table3.KEY}=")]
    for chosen in product(*choices):
        swept = [override for override, options in zip(chosen, choices, strict=True) if len(options) > 1]
        if not tables:
            yield list(chosen), _name(swept)
            continue
        for row, changes in table3.rows(load_config(chosen), tables[-1]):
            changed = {change.partition("=")[0] for change in changes}
            kept = [override for override in chosen if override.partition("=")[0] not in changed]
            yield [*kept, *changes], f"{_name(swept)},{row}" if swept else row


def _choices(override: str) -> list[str]:
    """Return one override for each value that this override sweeps, or only itself if it is no sweep.

    A comma in a path is literal text, so keys that take text are swept with `choice(a,b)`.
    """
    key, _, value = override.partition("=")
    try:
        parsed = OverridesParser.create().parse_override(override if value.startswith("choice(") else quoted(override))
    except HydraException:
        return [override]  # `load_config` will report the error
    if not parsed.is_sweep_override():
        return [override]
    if not parsed.is_discrete_sweep():
        raise InputError(f"{override} has no list of values. Write a,b,c or range(start,stop,step).")
    if isinstance(pattern := parsed.value(), Glob):
        values = pattern.filter(groups().get(key, []))
    else:
        values = list(parsed.sweep_string_iterator())
    if not values:
        raise InputError(f"{override} matches nothing.")
    return [f"{key}={value}" for value in values]


def _name(swept: list[str]) -> str:
    """Return a folder name for the swept overrides, with a digest added if it had to be changed or shortened."""
    name = ",".join(swept) or "run"
    plain = re.sub(r"[^\w.,=+-]+", "_", name)[:120]
    return name if plain == name else f"{plain}-{_digest(name)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
