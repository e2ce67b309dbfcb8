"""Read the job and time the translation for each translation driver, run as `python DRIVER JOB.json RESULT.json`."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def read_job() -> dict[str, Any]:
    return json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))


def time_it(job: dict[str, Any], translate: Callable[[list[str]], list[str]]) -> None:
    """From raw text to raw text, once the model is loaded and has seen a few sentences."""
    translate(job["texts"][:32])
    start = time.perf_counter()
    outputs = translate(job["texts"])
    result = {"seconds": time.perf_counter() - start, "outputs": outputs}
    Path(sys.argv[2]).write_text(json.dumps(result), encoding="utf-8")
