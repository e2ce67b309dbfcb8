"""Helpers that several test files share."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from polyhead.data_pipeline.readers.generated import generate

ROOT = Path(__file__).parent.parent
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


def train_many(ranks, runs, folder, env=ON_CPU):
    """Several runs in one launch, since starting the ranks takes longer than a toy run."""
    (folder / "runs.json").write_text(json.dumps(runs))
    done = deepspeed(ranks, ROOT / "tests" / "many_runs.py", folder / "runs.json", env=env)
    assert done.returncode == 0, done.stderr[-4000:]
    return done
