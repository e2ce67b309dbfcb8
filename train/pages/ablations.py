"""Tabulate the runs of a `table3=` sweep like Table 3 of the paper, testing each row's BLEU against the base row's."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from polyhead.train.pages.runs import Run
from polyhead.train.scoring.metrics import Scorer

HEADINGS = ("Row", "Change", "Parameters", "Perplexity", "BLEU", "Against base", "p")
# The sweep names a run's folder by its other swept values, its row, and what the row changes.
_NAME = re.compile(r"(?:(?P<others>.+),)?table3=(?P<row>base|[A-E])(?:,(?P<change>.+))?")


@dataclass(frozen=True)
class Table:
    """A table holds one sweep's formatted cells, in the order of `HEADINGS`."""

    title: str
    rows: list[tuple[str, ...]]

    def markdown(self) -> str:
        lines = (f"| {' | '.join(cells)} |" for cells in (HEADINGS, ["---"] * len(HEADINGS), *self.rows))
        return "\n".join([self.title, "", *lines])


def tables(runs: Sequence[Run]) -> list[Table]:
    """Return one table for each base run, with the runs that share its folder and its other swept values."""
    sweeps: dict[tuple[object, str], list[tuple[str, str, Run]]] = defaultdict(list)
    for run in runs:
        if name := _NAME.fullmatch(run.path.resolve().name):
            sweeps[run.path.resolve().parent, name["others"] or ""].append((name["row"], name["change"] or "", run))
    return [
        _table(others, sorted(rows, key=lambda row: (row[0] != "base", row[0])))
        for (_, others), rows in sweeps.items()
        if any(row == "base" for row, _, _ in rows)
    ]


def _table(others: str, rows: list[tuple[str, str, Run]]) -> Table:
    base, cells = rows[0][2], []
    p_values = significance([run for _, _, run in rows], "valid")
    for (row, change, run), p in zip(rows, p_values, strict=True):
        scores, first = run.results.get("valid", {}), base.results.get("valid", {})
        compares = "bleu" in scores and "bleu" in first and scores.get("references") == first.get("references")
        gain = scores["bleu"] - first["bleu"] if compares and run is not base else None
        figures = (run.parameters, ","), (scores.get("perplexity"), ".2f"), (scores.get("bleu"), ".2f"), (gain, "+.2f")
        shown = ("" if value is None else format(value, form) for value, form in (*figures, (p, ".3f")))
        change = re.sub(r"^\w+\.(\w+coder_)?", "", change).replace("=", " ").replace("_", " ")
        cells.append((row, change + " (unfinished)" * (not run.results), *shown))
    return Table(f"Table 3, on the validation set{f', with {others}' * bool(others)}", cells)


def significance(runs: Sequence[Run], split: str) -> list[float | None]:
    """Return the p-value of each run's BLEU against the first run's, by paired bootstrap.

    It is None for the first run, and wherever the two cannot be compared.
    """
    references, found = runs[0].lines(f"{split}.ref"), {}
    if references:
        outputs = {
            i: run.lines(f"{split}.hyp") for i, run in enumerate(runs) if run.lines(f"{split}.ref") == references
        }
        outputs = {i: lines for i, lines in outputs.items() if len(lines) == len(references)}
        if 0 in outputs and len(outputs) > 1:
            scorer = Scorer([references], str(runs[0].settings.get("data.target_lang")), ["bleu"])
            found = dict(zip(outputs, scorer.compare(list(outputs.values()))[0], strict=True))
    return [found[i]["bleu"].p_value if i in found else None for i in range(len(runs))]
