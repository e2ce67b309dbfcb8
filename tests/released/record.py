"""Record what the installed Polyhead offers and stores: `python tests/released/record.py COMMIT`, run at a release.

It writes the folder COMMIT beside this file, which `test_released.py` then holds every later version to. A recorded
folder is never changed or made again.
"""

import argparse
import inspect
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout, suppress
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import yaml

from polyhead.launch.cli import main
from polyhead.train import Translator

# What programs, other packages' variants, and files in the drop-in folders import.
IMPORTS = {
    "polyhead.train": "Translator",
    "polyhead.train.variants": "Layout Scoring Site State Variant",
    "polyhead.train.tasks": "Metric TaskConfig updated",
    "polyhead.train.translating.sentences": "cut join split",
    "polyhead.data_pipeline.vocab": "BOS EOS FILES PAD SIDES SIDE_FILES UNK Vocabulary",
    "polyhead.data_pipeline.errors": "Failure InputError",
    "polyhead.launch.cli": "main",
    "polyhead.launch.train": "main",
    # The shipped variants, which users copy, import these.
    "polyhead.data_pipeline.batch": "IGNORE Batch Layout",
    "polyhead.train.kernels": "Kernels tiles",
    "polyhead.train.nn.attention": "linear",
    "polyhead.train.nn.blocks": "Block block within",
    "polyhead.train.nn.cache": "Cache State",
    "polyhead.train.nn.config": "ModelConfig",
    "polyhead.train.nn.feed_forward": "feed_forward",
    "polyhead.train.nn.positions": "sinusoids sinusoids_at",
    "polyhead.train.nn.scoring": "Scoring",
    "polyhead.train.nn.stack": "Stack run",
    "polyhead.train.nn.variant": "ADDED Site Variant",
    # The base classes of tasks and of kinds of data, and what the example task `gpt` imports.
    "polyhead.data_pipeline.derived": "Derived Truncated",
    "polyhead.data_pipeline.examples": "Examples Field",
    "polyhead.data_pipeline.kinds.documents": "text_bytes",
    "polyhead.data_pipeline.settings": "Data DataConfig Section TextData",
    "polyhead.data_pipeline.streamed": "Streamed StreamedText",
    "polyhead.train.model_folder": "Description StoredModel",
    "polyhead.train.models.gpt": "GPT CachedReader",
    "polyhead.train.stack_cost": "StackCost",
    "polyhead.train.tasks.base": "Task",
    "polyhead.train.tasks.evaluation": "Evaluation Trial perplexity",
    "polyhead.train.tasks.translation": "TASK Translation",
    "polyhead.train.writing": "continuation",
}

_DATA = ["data.train=train", "data.valid=valid", "data.dir=shards", "data.vocab_size=360", "data.pack_tokens=64"]
_SMALL = ["model.encoder_layers=1", "model.decoder_layers=1", "model.heads=2", "model.ffn_width=32"]
_REST = ["checkpoint.keep_last=1", "wandb.mode=disabled"]
_STOPPED = ["model.width=8", "train.batch_tokens=200", "train.max_steps=40", "log.every_steps=1"]
# All that these commands leave out is a default, which a stopped run must keep when a later release changes it.
RUNS = {
    "adam": ["experiment=plain", *_STOPPED, "optim.lr=3e-3", "optim.warmup_steps=2"],
    "muon": ["experiment=multi30k", *_STOPPED, "optim.warmup_steps=2"],
    "auto": ["experiment=auto", *_STOPPED],
    "finished": ["experiment=multi30k", "model.width=24", "train.batch_tokens=400", "train.max_steps=600"],
}


def printed(*arguments):
    with redirect_stdout(io.StringIO()) as text, suppress(SystemExit):
        assert main(arguments) == 0
    return text.getvalue()


def arguments_of(command):
    """Return each flag of a command, and each positional argument by its number, with what it accepts."""
    parsers = []
    with patch.object(argparse.ArgumentParser, "print_help", lambda parser, *_: parsers.append(parser)):
        printed(command, "--help")
    found, positions = {}, iter(range(100))
    for action in parsers[0]._actions:
        accepts = {"nargs": action.nargs, "required": action.required, "choices": sorted(action.choices or ())}
        found |= dict.fromkeys(action.option_strings or [str(next(positions))], accepts)
    return found


def settings_of(*overrides):
    """Return the config that these overrides give, by dotted key."""
    found = {}
    for name, section in yaml.safe_load(printed("train", "--cfg", *overrides)).items():
        found |= {f"{name}.{key}": value for key, value in section.items()} if isinstance(section, dict) else {}
        found |= {} if isinstance(section, dict) else {name: section}
    return found


def shape_of(thing):
    """Return the parameters of a function, or those of a class and of each of its public members."""

    def parameters(function):
        found = inspect.signature(function).parameters.values()
        return " ".join(f"{p.name}:{p.kind.value}{'' if p.default is p.empty else '?'}" for p in found)

    if not inspect.isclass(thing):
        return {"": parameters(thing) if inspect.isfunction(thing) else None}
    ours = [base for base in thing.__mro__ if base.__module__.startswith("polyhead.")]
    names = {name for base in ours for name in [*vars(base), *inspect.get_annotations(base)]}
    names = sorted(name for name in names if name == "__init__" or not name.startswith(("_", "model_")))
    members = {name: getattr(thing, name, None) for name in names}
    return {
        name: parameters(m) if inspect.isfunction(m) or inspect.ismethod(m) else None for name, m in members.items()
    }


def interface():
    usage = printed("train", "--help")
    groups = {group: names.split("|") for group, names in re.findall(r"^  (\w+)=(\S+)$", usage, re.M)}
    keys, seen = {}, set()
    for experiment in ["plain", *(name for name in groups["experiment"] if name != "auto")]:
        settings = settings_of(f"experiment={experiment}")
        if new := {key: value for key, value in settings.items() if key not in seen}:
            keys[experiment] = new
        seen |= set(settings)
    return {
        "commands": {name: arguments_of(name) for name in re.findall(r"^  (\w+) ", printed("--help"), re.M)},
        "groups": groups,
        "keys": keys,
        "listed_keys": re.findall(r"^  (\S+)$", usage.partition("\nkeys")[2], re.M),
        "imports": {
            module: {name: shape_of(getattr(import_module(module), name)) for name in names.split()}
            for module, names in IMPORTS.items()
        },
    }


def _train(folder, command, stop_in=None):
    """Run `polyhead train`. With `stop_in`, stop that run after a few steps."""
    quiet = {"stdout": subprocess.DEVNULL, "env": {**os.environ, "DS_ACCELERATOR": "cpu"}}
    with subprocess.Popen([sys.executable, "-m", "polyhead.launch", "train", *command], cwd=folder, **quiet) as job:
        while stop_in and job.poll() is None:
            if (stop_in / "metrics.jsonl").exists() and (stop_in / "metrics.jsonl").read_text().count("\n") >= 3:
                (stop_in / "STOP").touch()
                break
            time.sleep(0.002)
    assert job.returncode == (75 if stop_in else 0)


def stored(folder):
    """Write shards and runs in `folder`, and return what they resume to and what the finished one translates."""
    from polyhead.data_pipeline.readers.generated import generate

    short = sorted(generate()["train"][:4000], key=lambda pair: len(pair[0]))[:308]
    for split, pairs in (("train", short[8:]), ("valid", short[:8])):
        for language, side in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
            (folder / f"{split}.{language}").write_text("".join(line + "\n" for line in side), "utf-8")
    runs = {}
    for name, own in RUNS.items():
        command = [*own, *_DATA, *_SMALL, *_REST, f"run.dir={name}"]
        _train(folder, command, None if name == "finished" else folder / name)
        with tempfile.TemporaryDirectory() as scratch:
            copy = shutil.copytree(folder, Path(scratch, "copy"))
            _train(copy, command)
            rows = map(json.loads, (copy / name / "metrics.jsonl").read_text().splitlines())
            runs[name] = {"command": command, "losses": [row["train/loss"] for row in rows]}
    sources, translator = [source for source, _ in short[:8]], Translator.load(folder / "finished")
    translations = translator.translate(sources)
    for lock in folder.rglob("*.lock"):
        lock.unlink()
    return {"runs": runs, "translations": translations, "scores": translator.score(sources, translations)}


if __name__ == "__main__":
    release = Path(__file__).with_name(sys.argv[1]).resolve()
    (release / "stored").mkdir(parents=True)
    for file, record in (("interface.json", interface()), ("expected.json", stored(release / "stored"))):
        lines = []
        for part, content in record.items():  # one line for each entry
            entries = content.items() if isinstance(content, dict) else ()
            body = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in entries)
            lines.append(f' "{part}": ' + (f"{{\n{body}\n }}" if body else json.dumps(content, ensure_ascii=False)))
        (release / file).write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
