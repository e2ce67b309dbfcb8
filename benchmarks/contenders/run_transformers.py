"""Fine-tune with `Seq2SeqTrainer`: `python run_transformers.py JOB.json RESULT.json`. It needs `accelerate`.

It gets the fastest settings that we know on a CPU: text tokenised beforehand, batches grouped by length and padded only
to their longest, fused AdamW, and no evaluation or checkpoints while it is timed.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import transformers


class Clock(transformers.TrainerCallback):
    """Records the time at the end of each step."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.times.append(time.perf_counter())


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_bytes())
    tokenizer = transformers.AutoTokenizer.from_pretrained(job["model"])
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(job["model"], dropout_rate=job["dropout"])
    encoded = tokenizer([job["prompt"] + source for source in job["sources"]], text_target=job["targets"])
    examples = [dict(zip(encoded, row, strict=True)) for row in zip(*encoded.values(), strict=True)]
    mean_length = sum(map(len, encoded["labels"])) / len(examples)
    counts: list[int] = []

    class Trainer(transformers.Seq2SeqTrainer):
        """Counts each step's target tokens."""

        def training_step(self, model: Any, inputs: Any, *others: Any, **more: Any) -> Any:
            counts.append(int((inputs["labels"] != -100).sum()))
            return super().training_step(model, inputs, *others, **more)

    arguments = transformers.Seq2SeqTrainingArguments(
        job["workdir"],
        per_device_train_batch_size=round(job["batch_tokens"] / mean_length),
        train_sampling_strategy="group_by_length",
        max_steps=job["steps"],
        learning_rate=job["lr"],
        warmup_steps=job["warmup_steps"],
        adam_beta2=0.98,
        optim="adamw_torch_fused",
        use_cpu=True,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        seed=job["seed"],
    )
    collator, clock = transformers.DataCollatorForSeq2Seq(tokenizer, model), Clock()
    Trainer(model, arguments, collator, examples, callbacks=[clock]).train()
    for part in (model, tokenizer):
        part.save_pretrained(Path(job["workdir"]) / "model")
    Path(sys.argv[2]).write_text(
        json.dumps({"target_tokens": sum(counts[1:]), "seconds": clock.times[-1] - clock.times[0]})
    )


if __name__ == "__main__":
    main()
