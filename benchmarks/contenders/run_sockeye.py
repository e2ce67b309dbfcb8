"""Time Sockeye's training: `PYTHONPATH=PEERS/sockeye PEERS/v/bin/python run_sockeye.py JOB.json RESULT.json`.

The model is the paper's, post-norm, except that Sockeye has no biases in attention and has one on the output.
Sockeye has bf16 only under DeepSpeed, so "bf16" runs its own mixed precision, `--amp`: fp16, and on a GPU only.
"fp32" turns off the TF32 products that it would use on a GPU.

Settings, tried on two CPU cores with Multi30k:

- Buckets one token wide leave 5% of the target padding, and the default of 8 leaves 21%. Sockeye fills a bucket's last
  batch with repeated pairs; they count as real tokens, in its favour.
- `word` batches aim at real target tokens, so they take `batch_tokens` as it is.
- The default `mxnet` label smoothing was faster than `fairseq` and `torch`.
- On the CPU, TorchScript is off (`PYTORCH_JIT=0`, which Sockeye's help names): tracing gained no speed and raised the
  peak memory by 0.8 GB. On a GPU, where it fuses kernels, it stays on.
- Sockeye has no loader workers, as it holds the corpus in tensors, and fused Adam only with Apex on a GPU.
"""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from job import ADAM_BETAS, ADAM_EPSILON, LEARNING_RATE, MAX_PIECES, Job, Meter, read_command_line

if TYPE_CHECKING:
    from sockeye.data_io import Batch


def write_vocabulary(job: Job, path: Path) -> None:
    """Write Sockeye's JSON vocabulary, filled to a multiple of 8 as it fills one that it builds."""
    from sockeye import constants

    symbols = [*constants.VOCAB_SYMBOLS, *job.pieces()]
    symbols += [constants.PAD_FORMAT % index for index in range(-len(symbols) % 8)]
    path.write_text(json.dumps({symbol: index for index, symbol in enumerate(symbols)}), encoding="utf-8")


def command_line(job: Job) -> list[str]:
    """Build the arguments of `sockeye-train`, and write the files that they name."""
    folder = job.folder("sockeye")
    vocabulary, sample = folder / "vocab.json", folder / "sample.txt"
    write_vocabulary(job, vocabulary)
    # Sockeye requires a validation set, and traces the model on it. The run ends before it is ever scored.
    sample.write_text(" ".join(job.pieces()[:8]) + "\n", encoding="utf-8")
    cuda = job.device == "cuda"
    options = {
        "source": job.source,
        "target": job.target,
        "source-vocab": vocabulary,
        "target-vocab": vocabulary,
        "validation-source": sample,
        "validation-target": sample,
        "output": folder / "model",
        "max-seq-len": MAX_PIECES,
        "num-layers": job.layers,
        "num-embed": job.width,
        "transformer-model-size": job.width,
        "transformer-feed-forward-num-hidden": job.ffn_width,
        "transformer-attention-heads": job.heads,
        "transformer-activation-type": "relu",
        "transformer-positional-embedding-type": "fixed",
        "transformer-preprocess": "",
        "transformer-postprocess": "drn",
        "weight-tying-type": "src_trg_softmax",
        "embed-dropout": job.dropout,
        "transformer-dropout-prepost": job.dropout,
        "transformer-dropout-attention": job.inner_dropout,
        "transformer-dropout-act": job.inner_dropout,
        "label-smoothing": job.label_smoothing,
        "label-smoothing-impl": "mxnet",
        "batch-type": "word",
        "batch-size": job.batch_tokens,
        "batch-sentences-multiple-of": 8 if cuda else 1,
        "bucket-width": 1,
        "optimizer": "adam",
        "optimizer-betas": f"{ADAM_BETAS[0]}:{ADAM_BETAS[1]}",
        "optimizer-eps": ADAM_EPSILON,
        "initial-learning-rate": LEARNING_RATE,
        "learning-rate-scheduler-type": "none",
        "gradient-clipping-type": "none",
        "tf32": job.precision != "fp32",
        "max-updates": job.warmup_steps + job.steps,
        "checkpoint-interval": sys.maxsize,
        "decode-and-evaluate": 0,
        "seed": job.seed,
    }
    flags = ["--shared-vocab", "--overwrite-output", "--no-logfile"]
    if not cuda:
        flags.append("--use-cpu")
    if job.precision == "bf16":
        flags.append("--amp")
    return [f"--{name}={value}" for name, value in options.items()] + flags


def observe(meter: Meter) -> None:
    """Report each of Sockeye's steps to the meter."""
    from sockeye.training import EarlyStoppingTrainer

    step = EarlyStoppingTrainer._step

    def observed(trainer: EarlyStoppingTrainer, batch: Batch) -> bool:
        if meter.done == 0:
            meter.check_model(trainer.sockeye_model)
        updated: bool = step(trainer, batch)
        # Sockeye ends the source with a mark too, which is not counted. A target's length has one of its two marks.
        meter.step(batch.source_length[:, 0].sum() - batch.samples, batch.target_length.sum())
        return updated

    EarlyStoppingTrainer._step = observed


def main() -> None:
    """Run the job named on the command line."""
    job, result = read_command_line()
    if job.precision == "bf16" and job.device == "cpu":
        sys.exit("Sockeye's mixed precision needs a GPU: on the CPU it would run in fp32")
    if job.device == "cpu":
        os.environ["PYTORCH_JIT"] = "0"  # torch reads it once, on import, hence the late imports in this file.
    from sockeye import arguments
    from sockeye.train import train

    parser = arguments.ConfigArgumentParser()
    arguments.add_train_cli_args(parser)
    args = parser.parse_args(command_line(job))
    meter = Meter(job)
    observe(meter)
    meter.run(lambda: train(args), result)


if __name__ == "__main__":
    main()
