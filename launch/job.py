"""Starts and ends a process that trains, whether it runs alone or as one rank under a launcher."""

import logging
import os
import re
import traceback
from collections.abc import Callable
from importlib.metadata import version
from typing import TYPE_CHECKING, NoReturn, TypeVar

from polyhead.data_pipeline.errors import Failure
from polyhead.data_pipeline.imports import large_imports
from polyhead.launch.cli import report
from polyhead.launch.surroundings import explain
from polyhead.train.distributed import launchers, pdsh, stopping

if TYPE_CHECKING:
    from polyhead.train.distributed.ranks import Ranks

T = TypeVar("T")
log = logging.getLogger(__name__)


def launch(configure: Callable[[], T], work: Callable[[T, "Ranks"], int]) -> int:
    """Join the other ranks, call `work` with what `configure` returns, and return the exit status."""

    def checked() -> T:
        pdsh.check_arguments()
        return configure()

    # A lone process reports a typo before the slow imports. Several must first meet, to report it once.
    launchers.adopt_srun()
    size = os.environ.get("WORLD_SIZE", "1")
    configured = checked() if size == "1" else None

    stopping.listen()
    if os.environ.get("RANK", "0") != "0":
        logging.getLogger("polyhead").setLevel(logging.WARNING)
    # Batches differ in size, which would otherwise leave a GPU's memory in unusable fragments.
    if "PYTORCH_CUDA_ALLOC_CONF" not in os.environ:
        os.environ.setdefault("PYTORCH_ALLOC_CONF", "expandable_segments:True")
    log.info("polyhead %s is starting%s", version("polyhead"), f" on {size} ranks" * (size != "1"))
    with large_imports():
        from polyhead.train.distributed.ranks import Ranks

    ranks = Ranks()
    try:
        status = attempt(ranks, lambda: work(configured or ranks.on_all_ranks(checked), ranks))
        ranks.close()
    except Exception as error:
        _end_job(ranks, error)
    return status


def attempt(ranks: "Ranks", work: Callable[[], int]) -> int:
    """Run `work`, and turn a failure that all ranks share into an exit status. Any other error is raised."""
    try:
        return work()
    except Failure as failure:
        if not failure.shared:
            raise
        if isinstance(failure, stopping.Stopped):
            log.info("%s. The same command continues the run.", failure)
        elif ranks.is_rank_zero:
            report(failure)
        return failure.exit_status


def _end_job(ranks: "Ranks", error: Exception) -> NoReturn:
    """End the whole job, because this rank alone has failed or has lost its connection to another."""
    if isinstance(error, RuntimeError) and re.search(r"gloo|NCCL|Connection (closed|reset)", str(error)):
        ranks.watchdog.await_verdict()
    if (failure := explain(error)) is None:
        traceback.print_exception(error)
    who = f"{ranks.watchdog.name([ranks.rank])}: " if ranks.size > 1 else ""
    cause = str(failure) if failure else f"{type(error).__name__}: {error}".partition("\n")[0]
    ranks.watchdog.end_job(failure.exit_status if failure else 1, who + cause)
