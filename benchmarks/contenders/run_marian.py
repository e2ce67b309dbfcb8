"""Time Marian's training: `PEERS/marian/bin/python run_marian.py JOB.json RESULT.json`.

The model is the paper's, post-norm, with a bias on the output. Marian's loop is in C++, so it is timed by its own log.
Asynchronous updates, a larger workspace and a smaller sorting pool make it no faster, and one thread with two threads
in MKL halves its speed.
"""

import json
import os
import re
import sys
from pathlib import Path
from typing import Any

import pymarian
from job import ADAM_BETAS, ADAM_EPSILON, LEARNING_RATE, MAX_PIECES, Job, read_command_line

_STEP = re.compile(r"Up\. (\d+) .* after ([\d,]+) : Time ([\d.]+)s")


def settings(job: Job) -> dict[str, Any]:
    """Return Marian's options for a job, and write the files that they name."""
    folder = job.folder("marian")
    for earlier in (*folder.glob("model.npz*"), *folder.glob("log")):  # Marian would continue from them.
        earlier.unlink()
    vocabulary = folder / "vocab.txt"
    vocabulary.write_text("".join(f"{piece}\n" for piece in ("</s>", "<unk>", *job.pieces())), encoding="utf-8")
    return {
        "type": "transformer",
        "model": str(folder / "model.npz"),
        "log": str(folder / "log"),
        "train_sets": [job.source, job.target],
        "vocabs": [str(vocabulary)] * 2,
        "max_length": MAX_PIECES,
        "enc_depth": job.layers,
        "dec_depth": job.layers,
        "dim_emb": job.width,
        "transformer_dim_ffn": job.ffn_width,
        "transformer_heads": job.heads,
        "transformer_ffn_activation": "relu",
        "tied_embeddings_all": True,
        "transformer_dropout": job.dropout,
        "transformer_dropout_attention": job.inner_dropout,
        "transformer_dropout_ffn": job.inner_dropout,
        "label_smoothing": job.label_smoothing,
        "mini_batch_words": job.batch_tokens,
        "maxi_batch": 1000,
        "maxi_batch_sort": "trg",
        "shuffle_in_ram": True,
        "learn_rate": LEARNING_RATE,
        "optimizer_params": [*ADAM_BETAS, ADAM_EPSILON],
        "clip_norm": 0,
        "cpu_threads": len(os.sched_getaffinity(0)),
        "sync_sgd": True,
        "workspace": 2000,
        "disp_freq": "1u",
        "overwrite": True,
        "seed": job.seed,
    }


def logged_steps(options: dict[str, Any]) -> list[tuple[int, float]]:
    """Return, for each line of the log, the target tokens so far and the seconds since the line before."""
    found = _STEP.findall(Path(options["log"]).read_text(encoding="utf-8"))
    return [(int(tokens.replace(",", "")), float(seconds)) for _, tokens, seconds in found]


def main() -> None:
    job, result = read_command_line()
    if job.device != "cpu":
        sys.exit("this driver runs Marian only on CPUs")
    options = settings(job)
    pymarian.Trainer(**options, after=f"{job.warmup_steps + job.steps}u").train()
    (before, _), *timed = logged_steps(options)[job.warmup_steps - 1 :]
    report = {"seconds": sum(seconds for _, seconds in timed), "target_tokens": timed[-1][0] - before, "gpu_bytes": 0}
    result.write_text(json.dumps(report) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
