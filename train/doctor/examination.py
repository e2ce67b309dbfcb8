"""Run the doctor's checks on all ranks, so that one that fails, hangs or loses a rank costs no other its result.

Each check runs in a thread of its own, which is abandoned if it outlasts the time limit. The ranks report to rank 0
through the rendezvous store and never through a collective, because a collective cannot be interrupted.
"""

import json
import math
import os
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import timedelta
from typing import Any, NoReturn

import torch
import torch.distributed as dist

from polyhead.data_pipeline.errors import Failure
from polyhead.train.config import Config
from polyhead.train.devices import tune_host
from polyhead.train.distributed import stopping
from polyhead.train.distributed.ranks import Ranks
from polyhead.train.distributed.watchdog import stack_of
from polyhead.train.doctor import folder, hardware, network, software, steps
from polyhead.train.doctor.check import Check, Context, alike
from polyhead.train.doctor.report import Finding, Report

# Those that are most likely to hang come last.
CHECKS = (
    hardware.DEVICES,
    software.AGREEMENT,
    folder.FOLDER,
    software.WANDB,
    hardware.SPEED,
    network.ALL_REDUCE,
    software.KERNELS,
    steps.STEPS,
)

_POLL_SECONDS = 0.05
_GRACE_SECONDS = 10  # a rank's report may come this much after the time limit
_AFTER_ERROR_SECONDS = 2  # once a rank has failed in a joint check, the others get this long to fail or finish too
_NEVER = timedelta(hours=24)  # the store's own timeout, which must not come before ours
_CUT_OFF = "lost its connection to rank 0"


class Examination:
    """Runs the checks on one rank. Every rank must create one and call `run`.

    A rank's outcome of a check is a JSON object with the key `value`, `error`, `hung` or `lost`. It is empty if the
    rank only waited for another that had failed.
    """

    def __init__(self, config: Config, ranks: Ranks, report: Report, seconds: float) -> None:
        """`seconds` is the time limit of each check."""
        self._config, self._ranks, self._report, self._seconds = config, ranks, report, seconds
        self._store = self._connect("reports")
        self._cleanup = ExitStack()
        self._threads: list[threading.Thread] = []
        self._finished: set[str] = set()  # the checks that ran to their end on all ranks
        self._lost: set[int] = set()  # the ranks that have stopped reporting

    def run(self) -> bool:
        """Run all checks, print the report, and return whether the job is fit.

        If the job cannot be closed in order, because a rank is lost or a thread hangs, this ends the process instead.
        """
        ranks, fit, check = self._ranks, True, CHECKS[0]
        ranks.watchdog.close()  # it would end the job at the first lost rank, without a report
        tune_host(ranks.device, ranks.on_these_cores)
        try:
            with stopping.at_once():
                for check in CHECKS:
                    # A call to the store blocks for good if rank 0, which holds it, is frozen or cut off.
                    last_resort = threading.Timer(self._seconds + 4 * _GRACE_SECONDS, self._abort, [check, _CUT_OFF])
                    last_resort.daemon = True
                    last_resort.start()
                    fit &= self._run_check(check)
                    last_resort.cancel()
        except (stopping.Stopped, KeyboardInterrupt):
            self._abort(check, "was stopped by a signal")
        except dist.DistError:
            self._abort(check, _CUT_OFF)
        self._report.finish()
        self._clean_up()
        if not fit and (ranks.size > 1 or any(thread.is_alive() for thread in self._threads)):
            self._leave()
        return fit

    def _abort(self, check: Check, cause: str) -> NoReturn:
        """Report what is known so far, and end the process."""
        message = (
            f"{self._ranks.watchdog.name([self._ranks.rank])} {cause}, so this check and the later ones are missing"
        )
        advice = "A launcher stops all ranks when one of them dies. Look for an earlier error in the job's log."
        self._report.add(check.name, [Finding("failed", message, advice)])
        self._report.finish()
        self._clean_up()
        self._leave()

    def _clean_up(self) -> None:
        """Delete what the checks have written, unless it is the file system that hangs."""
        self._start(self._cleanup.close).join(_GRACE_SECONDS)

    def _leave(self) -> NoReturn:
        """Wait briefly for the other ranks, and exit with status 1 without closing the process group.

        A launcher kills all ranks as soon as one exits with an error, and rank 0 must have printed its report by then.
        """
        keys = [f"left/{rank}" for rank in range(self._ranks.size) if rank not in self._lost]

        def meet() -> None:
            with suppress(dist.DistError):
                self._store.set(f"left/{self._ranks.rank}", "")
                _wait(lambda: self._store.check(keys if self._ranks.is_rank_zero else keys[:1]), _GRACE_SECONDS)

        self._start(meet).join(_GRACE_SECONDS)
        os._exit(1)

    def _start(self, work: Callable[[], object]) -> threading.Thread:
        self._threads.append(threading.Thread(target=work, daemon=True))
        self._threads[-1].start()
        return self._threads[-1]

    def _run_check(self, check: Check) -> bool:
        """Run or skip one check, and return whether it passed. Rank 0's verdict keeps all ranks in step."""
        ranks, key = self._ranks, f"{check.name}/verdict"
        deadline = time.monotonic() + self._seconds + _GRACE_SECONDS
        missing = [name for name in check.needs if name not in self._finished]
        skip = bool(missing) or (check.together and bool(self._lost))
        if not skip:
            self._store.set(f"{check.name}/{ranks.rank}", json.dumps(self._measure(check)))
        if ranks.is_rank_zero:
            outcomes = {} if skip else self._collect(check, deadline)
            values = {rank: outcome["value"] for rank, outcome in outcomes.items() if "value" in outcome}
            findings = self._mishaps(check, outcomes)
            if skip:
                cause = f"the check {missing[0]} did not finish" if missing else "a rank is lost"
                findings.append(Finding("skipped", f"not run, because {cause}"))
            elif len(values) == ranks.size or (values and not check.together):
                findings += check.judge(values, ranks.watchdog.name)
            self._report.add(check.name, findings, values)
            verdict = {
                "passed": all(finding.status != "failed" for finding in findings),
                "finished": len(values) == ranks.size,
                "lost": sorted(self._lost),
            }
            self._store.set(key, json.dumps(verdict))
        _wait(lambda: self._store.check([key]), math.inf)
        verdict = json.loads(self._store.get(key))
        self._lost.update(verdict["lost"])
        if verdict["finished"]:
            self._finished.add(check.name)
        return bool(verdict["passed"])

    def _measure(self, check: Check) -> dict[str, Any]:
        """Run a check's measurement in a thread, and return this rank's outcome."""
        outcome: dict[str, Any] = {}
        context = Context(self._config, self._ranks, self._connect(check.name), self._cleanup)

        def work() -> None:
            try:
                if context.device.type == "cuda":
                    torch.cuda.set_device(context.device)  # each thread has a current device of its own
                outcome["value"] = check.measure(context)
            except Failure as failure:
                outcome.update(error=str(failure), explained=True)
            except Exception as error:
                traceback.print_exception(error)
                outcome["error"] = f"{type(error).__name__}: {error}".partition("\n")[0]

        thread, failed = self._start(work), f"{check.name}/failed"
        ended = _wait(lambda: not thread.is_alive() or self._store.check([failed]), self._seconds)
        thread.join(_AFTER_ERROR_SECONDS if ended else 0)
        if "error" in outcome and check.together:
            self._store.set(failed, "")
        return dict(outcome) if outcome or ended else {"hung": _place(thread)}

    def _collect(self, check: Check, deadline: float) -> dict[int, dict[str, Any]]:
        """Wait for the outcomes of the ranks that are not yet lost. One that sends none gets the key `lost`."""
        keys = {rank: f"{check.name}/{rank}" for rank in range(self._ranks.size) if rank not in self._lost}
        _wait(lambda: self._store.check([*keys.values()]), deadline - time.monotonic())
        self._lost |= {rank for rank, key in keys.items() if not self._store.check([key])}
        return {r: {"lost": True} if r in self._lost else json.loads(self._store.get(key)) for r, key in keys.items()}

    def _mishaps(self, check: Check, outcomes: dict[int, dict[str, Any]]) -> list[Finding]:
        """Return a failure for each way in which ranks came to no measurement."""

        def describe(outcome: dict[str, Any]) -> tuple[str, str] | None:
            if "lost" in outcome:
                return "no answer: dead, frozen or cut off", "Look in the job's log and in that host's `dmesg`."
            if "hung" in outcome:
                advice = f"{check.advice} If the machine is only very busy, raise --timeout."
                return f"not finished after {self._seconds:g} s, at {outcome['hung']}", advice
            if "explained" in outcome:  # our own errors name the cause in one sentence, and the way out after it
                cause, _, advice = outcome["error"].partition(". ")
                return cause, advice or check.advice
            return (outcome["error"], check.advice) if "error" in outcome else None

        groups = alike({rank: describe(outcome) for rank, outcome in outcomes.items()})
        findings = []
        for mishap, ranks in groups.items():
            if mishap:
                who = "" if len(ranks) == self._ranks.size else f"{self._ranks.watchdog.name(ranks)}: "
                findings.append(Finding("failed", who + mishap[0], mishap[1], ranks))
        return findings

    def _connect(self, prefix: str) -> dist.Store:
        """Open another connection to the store, since one that waits for a key blocks all its other users."""
        store = self._ranks.store.clone()  # type: ignore[attr-defined]
        store.set_timeout(_NEVER)
        return dist.PrefixStore(f"doctor/{prefix}", store)


def _wait(condition: Callable[[], bool], seconds: float) -> bool:
    """Poll until the condition holds or the time is up, and return whether it holds. A signal interrupts the wait."""
    deadline = time.monotonic() + seconds
    while not (holds := condition()) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return holds


def _place(thread: threading.Thread) -> str:
    """Return the file and line at which a thread stands."""
    frames = stack_of(thread)
    return frames[0].place if frames else "its end"
