"""Train Marian for some minutes and translate with it: `PEERS/marian/bin/python learn_marian.py JOB.json RESULT.json`.

It gets the best settings that we know for it: pre-norm layers, Adam with clipping, and a moving average of the weights,
since it has no schedule that ends with the clock. They were chosen on Multi30k's validation set in runs of two minutes,
among batches of 512 to 2,048 tokens and learning rates of 1.4e-3 to 5e-3.
"""

import json
import multiprocessing
import sys
import time
from pathlib import Path
from typing import Any

import pymarian
from job import read_command_line
from run_marian import settings

_RECIPE = {
    "transformer_preprocess": "n",
    "transformer_postprocess": "da",
    "transformer_postprocess_top": "n",
    "cost_type": "ce-mean-words",
    "clip_norm": 1,
    "transformer_depth_scaling": True,
    "mini_batch_words": 1024,
    "learn_rate": 2.5e-3,
    "lr_warmup": "200",
    "lr_decay_inv_sqrt": "400",
    "exponential_smoothing": 5e-2,
}


def steps_done(options: dict[str, Any]) -> int:
    log = Path(options["log"])
    return log.read_bytes().count(b" : Up. ") if log.exists() else 0


def learn(options: dict[str, Any], seconds: float) -> int:
    """Train until `seconds` after the first step, and return the number of steps. Marian saves at a SIGTERM."""
    trainer = multiprocessing.get_context("fork").Process(target=lambda: pymarian.Trainer(**options).train())
    trainer.start()
    while trainer.is_alive() and not steps_done(options):
        time.sleep(0.1)
    trainer.join(seconds)
    if not trainer.is_alive():
        sys.exit("Marian stopped before its time was up")
    trainer.terminate()
    trainer.join()
    return steps_done(options)


def main() -> None:
    job, result = read_command_line()
    asked = json.loads(Path(sys.argv[1]).read_bytes())
    options = settings(job) | _RECIPE | {"dec_depth": asked["decoder_layers"]}
    steps = learn(options, 60 * asked["minutes"])
    search = {"beam_size": asked["beam"], "normalize": asked["alpha"], "mini_batch": 32, "maxi_batch": 100}
    translator = pymarian.Translator(
        models=options["model"], vocabs=options["vocabs"], cpu_threads=options["cpu_threads"], quiet=True, **search
    )
    outputs = {split: translator.translate(lines) for split, lines in asked["sources"].items()}
    result.write_text(json.dumps({"step": steps, "outputs": outputs}), encoding="utf-8")


if __name__ == "__main__":
    main()
