"""Tell a part's process where its files are and what sizes to use, and take its results."""

import json
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

FOLDER = Path(os.environ["GPU_CHECK_FOLDER"])  # all parts share it, and it is deleted at the end
REAL_CORPUS = os.environ.get("GPU_CHECK_CORPUS")
REHEARSAL = os.environ.get("DS_ACCELERATOR") == "cpu"

TEXT = FOLDER / "text" / "train"  # the prefix of the corpus's two files
PAIRS = 1000 if REHEARSAL else 100_000
BATCH_TOKENS = 256 if REHEARSAL else 25_000  # on each GPU
WARMUP_STEPS, TIMED_STEPS = (2, 3) if REHEARSAL else (20, 40)
TINY = ["model.encoder_layers=1", "model.decoder_layers=1", "model.width=32", "model.ffn_width=64", "model.heads=4"]
BIG = [
    *("experiment=plain", "model=big", f"run.dir={FOLDER / 'unused'}", "wandb.mode=disabled"),
    *(f"data.train={TEXT}", f"data.dir={FOLDER / 'shards'}"),
    *([*TINY, "data.vocab_size=1000", "data.pack_tokens=128"] if REHEARSAL else []),
    *([] if REHEARSAL else ["data.vocab_size=32000", "data.pack_tokens=1024"]),
]


def record(table: str, row: dict[str, Any]) -> None:
    """Add a row to a table of the report. Of several ranks, only the first does."""
    if os.environ.get("RANK", "0") == "0":
        with Path(os.environ["GPU_CHECK_ROWS"]).open("a") as file:
            file.write(json.dumps({"table": table, **row}) + "\n")


@contextmanager
def case(table: str, row: dict[str, Any], failed: list[str]) -> Iterator[dict[str, Any]]:
    """Record `row` once the block has filled it in. An error goes into the row and into `failed`, and the part goes on.

    With several ranks it is raised, as the others would wait for this one.
    """
    try:
        yield row
    except Exception as error:
        row["Error"] = f"{type(error).__name__}: {error}"[:300]
        failed.append(row["Error"])
        if os.environ.get("WORLD_SIZE", "1") != "1":
            raise
        traceback.print_exception(error)
    finally:
        record(table, row)
