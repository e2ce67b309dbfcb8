"""The values that `train` and `evaluate` return."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self


class Scores(dict[str, Any]):
    """Holds scores under the names that `results.json` and `polyhead evaluate --json` give them.

    It is a dict whose keys can also be read as attributes, so `scores.bleu` is `scores["bleu"]`.
    """

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"there is no score {name}. These scores have {', '.join(self)}.")
        return self[name]


@dataclass(frozen=True)
class Results:
    """Describes a finished run: where its final model is, and how that model scored."""

    run_dir: Path
    model: Path  # the final model's folder, for `Translator.load` and `evaluate`
    task: str
    step: int
    minutes: float  # of training and periodic validation, over all starts
    valid: Scores | None
    test: Scores | None  # None unless the run has a `data.test`
    samples: list[dict[str, str]] = field(repr=False)  # a few outputs, each by column: source, reference, ...

    @classmethod
    def of(cls, run_dir: Path, record: Mapping[str, Any]) -> Self:
        """Build the results of the run in `run_dir` from the contents of its `results.json`."""
        valid, test = (Scores(record[split]) if record.get(split) else None for split in ("valid", "test"))
        samples = [dict(zip(record["columns"], row, strict=True)) for row in record.get("samples", ())]
        return cls(run_dir, run_dir / "model", record["task"], record["step"], record["minutes"], valid, test, samples)
