"""Helpers that several test files share."""

import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest

from polyhead.data_pipeline.readers.generated import generate

ROOT = Path(__file__).parents[2]
ON_CPU = {"DS_ACCELERATOR": "cpu"}


def write_pairs(prefix, pairs, langs=("en", "de")):
    for lang, side in zip(langs, zip(*pairs, strict=True), strict=True):
        Path(f"{prefix}.{lang}").write_bytes("".join(line + "\n" for line in side).encode())
    return str(prefix)


def toy_overrides(folder):
    splits = {"train": generate()["train"][:400], "valid": generate()["valid"][:7], "test": generate()["test"][:5]}
    return [
        "experiment=plain",
        *(f"data.{name}={write_pairs(folder / name, pairs)}" for name, pairs in splits.items()),
        f"data.dir={folder / 'shards'}",
        *["data.vocab_size=451", "data.pack_tokens=64", "train.batch_tokens=300", "train.max_steps=6"],
        *["model.encoder_layers=1", "model.decoder_layers=2", "model.width=32", "model.ffn_width=47", "model.heads=2"],
        *["optim.lr=3e-3", "optim.warmup_steps=2", "log.every_steps=1", "eval.every_steps=0", "decode.beam=2"],
        "wandb.mode=disabled",
    ]


def metrics(run, key=None):
    rows = [json.loads(line) for line in (Path(run) / "metrics.jsonl").read_text().splitlines()]
    return rows if key is None else [row[key] for row in rows if key in row]


def snapshot(folder):
    """Every file's content and time, to show that a command changed nothing."""
    files = [path for path in Path(folder).rglob("*") if path.is_file() and not path.name.endswith(".lock")]
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def execute(*command, env=ON_CPU, **options):
    options = {"capture_output": True, "text": True, "timeout": 600, "cwd": ROOT, **options}
    return subprocess.run([*map(str, command)], env={**os.environ, **env}, check=False, **options)


def deepspeed(ranks, *arguments, python=sys.executable, **options):
    launcher = [python, "-m", "deepspeed.launcher.runner", f"--num_gpus={ranks}", f"--master_port={free_port()}"]
    return execute(*launcher, *arguments, **options)


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    reason = f"{', '.join(missing)} missing; .ci/run installs them" if missing else "it needs root"
    return pytest.mark.skipif(bool(missing) or os.geteuid() != 0, reason=reason)


def wait_for(condition, seconds=240, pause=0.1):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not come to pass"
        time.sleep(pause)


def wait_for_step(run, step, name="metrics.jsonl"):
    file = Path(run) / name
    wait_for(lambda: file.exists() and f'{{"step": {step},' in file.read_text(), pause=0.01)


def same_weights(a, b):
    return (a / "model.safetensors").read_bytes() == (b / "model.safetensors").read_bytes()


def wandb_records(path):
    """A .wandb file is a 7-byte header and LevelDB log blocks."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pending = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (left := -at % 32768) < 7:
            at += left
        _, size, kind = struct.unpack_from("<IHB", data, at)
        pending, at = pending + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def wandb_history(path):
    return [
        {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in record.history.item}
        for record in wandb_records(path)
        if record.HasField("history")
    ]
