"""Print the doctor's findings as text or as JSON."""

import json
import sys
import textwrap
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

_VERSION = 1
_WORST_FIRST = ("failed", "note", "ok", "skipped")


@dataclass(frozen=True)
class Finding:
    """Holds one result of a check. Only the status `failed` makes a job unfit, and it comes with advice."""

    status: Literal["ok", "note", "skipped", "failed"]
    message: str
    advice: str = ""
    ranks: list[int] = field(default_factory=list)  # the ranks that a note or a failure is about


class Report:
    """Prints each check's findings as they come, so that they survive even if this process is killed.

    They go to stdout, unless the report is `as_json` or this is not rank 0. Then they go to stderr.
    """

    def __init__(self, *, as_json: bool, on_rank_zero: bool) -> None:
        self._as_json, self._on_rank_zero = as_json, on_rank_zero
        self._checks: list[dict[str, Any]] = []

    def add(self, check: str, findings: list[Finding], measured: dict[int, Any] | None = None) -> None:
        """Record a check's findings, and what each rank measured."""
        status = min((finding.status for finding in findings), key=_WORST_FIRST.index, default="skipped")
        self._checks.append(
            {"name": check, "status": status, "findings": [*map(asdict, findings)], "measured": measured or {}}
        )
        for finding in findings:
            head = f"{finding.status.replace('failed', 'FAILED'):9}{check:12}"
            text = textwrap.indent(f"{finding.message}\n{finding.advice}".strip(), " " * len(head)).lstrip()
            print(head + text, file=sys.stdout if self._on_rank_zero and not self._as_json else sys.stderr, flush=True)

    def finish(self) -> None:
        """Print the verdict. JSON takes one line, so that it can be picked out from among a launcher's messages."""
        failed = [check["name"] for check in self._checks if check["status"] == "failed"]
        if self._on_rank_zero and self._as_json:
            whole = {"format": "polyhead-doctor", "version": _VERSION, "fit": not failed, "checks": self._checks}
            print(json.dumps(whole), flush=True)
        elif self._on_rank_zero:
            print(f"\nNot fit to train: see {', '.join(failed)}." if failed else "\nFit to train.", flush=True)
