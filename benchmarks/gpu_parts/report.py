"""Write the parts' results as `report.md` and `report.json`, and their whole output as `log.txt`."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gpu_parts.schedule import Part

TRAINING, SPEED = "Training Transformer-big", "Target tokens/s"
_TAIL_LINES = 40


def write_report(folder: Path, title: str, parts: list[Part], seconds: float) -> None:
    """Replace the three files, each whole or not at all."""
    tables: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for row in (row for part in parts for row in part.rows):
        tables[row["table"]].append({name: value for name, value in row.items() if name != "table"})
    _compare_with_one_gpu(tables.get(TRAINING, []))
    summary = [{"Part": p.name, "Status": p.status, "Seconds": round(p.took), "Remarks": _remarks(p)} for p in parts]

    passed = sum(part.status == "passed" for part in parts)
    sections = [f"# {title}", f"{passed} of {len(parts)} parts passed in {seconds:.0f} s.", _table(summary)]
    sections += [f"## {name}\n\n{_table(rows)}" for name, rows in tables.items()]
    for part in parts:
        if part.log and (part.shows_log or part.status != "passed"):
            tail = "\n".join(f"    {line}" for line in part.log.splitlines()[-_TAIL_LINES:])
            sections.append(f"## Output of {part.name}\n\n{tail}")
    whole = {"format": "polyhead-gpu-check", "version": 1, "title": title, "parts": summary, "tables": tables}
    texts = {
        "report.md": "\n\n".join(sections) + "\n",
        "report.json": json.dumps(whole, indent=2) + "\n",
        "log.txt": "".join(f"==== {part.name}: {part.status}\n{part.log}\n" for part in parts),
    }
    for name, text in texts.items():
        (partial := folder / f".{name}.partial").write_text(text, encoding="utf-8")
        partial.replace(folder / name)


def _compare_with_one_gpu(rows: list[dict[str, Any]]) -> None:
    """Add each row's speed on a GPU as a share of the default's on one, which on several is the scaling efficiency."""
    rows.sort(key=lambda row: row["GPUs"])
    if base := next((row.get(SPEED) for row in rows if (row["Setup"], row["GPUs"]) == ("Polyhead", 1)), None):
        for row in (row for row in rows if SPEED in row):
            row["Per GPU, % of Polyhead on one"] = round(100 * row[SPEED] / row["GPUs"] / base, 1)


def _remarks(part: Part) -> str:
    """Return pytest's count of tests, and the warnings, such as that a kernel fell back, but none on single lines."""
    found = re.findall(r"^=+ (\d+ \w+.*) in [\d.]+s.* =+$|^(warning: (?!line \d).*)$", part.log, re.MULTILINE)
    return "; ".join(dict.fromkeys(counts or warning for counts, warning in found))[:600]


def _table(rows: list[dict[str, Any]]) -> str:
    def line(cells: Iterable[Any]) -> str:
        texts = (f"{cell:,}" if isinstance(cell, int | float) else " ".join(str(cell).split()) for cell in cells)
        return "| " + " | ".join(re.sub(r"([|<*`\\\[])", r"\\\1", text) for text in texts) + " |"

    def cells(row: Mapping[str, Any]) -> list[Any]:
        return [row.get(name, "") for name in columns]

    columns = list(dict.fromkeys(name for row in rows for name in row))
    return "\n".join([line(columns), "|---" * len(columns) + "|", *(line(cells(row)) for row in rows)])
