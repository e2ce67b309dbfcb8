"""Many starts of `polyhead train` in one process, where each takes a fraction of a second."""

import logging
import multiprocessing
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from types import SimpleNamespace

from faults import with_faults
from jobs import started

from polyhead.data_pipeline.errors import Failure
from polyhead.launch.config import load_config


def _serve(pipe):
    from polyhead.train.distributed.ranks import Ranks

    ranks, log = Ranks(), logging.getLogger("polyhead")
    from polyhead.train.trainer.run import run

    log.setLevel(logging.INFO)
    while entries := pipe.recv():
        log.handlers = [kept := BufferingHandler(10_000)]
        status, results = 0, None
        try:
            config = load_config([entry for entry in entries if entry[0] != "@"])
            with with_faults(entries, config.run.path):
                results = run(config, ranks)
        except Failure as failure:
            status = failure.exit_status
            log.error("%s", failure)
        except ZeroDivisionError:  # the fault `@crash`
            status = "crashed"
        pipe.send(SimpleNamespace(status=status, results=results, log="\n".join(r.getMessage() for r in kept.buffer)))
    ranks.close()


@contextmanager
def starter():
    """Yield a function that takes a start's overrides and faults, and returns its status, results and log."""
    mine, theirs = multiprocessing.Pipe()
    with started([theirs], work=_serve) as job:
        theirs.close()

        def start(*entries):
            mine.send(entries)
            try:
                return mine.recv()
            except EOFError:
                raise AssertionError(job.finish().stderr[-4000:]) from None

        yield start
        mine.send(None)
        job.finish()
