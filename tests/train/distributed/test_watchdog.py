"""Whom the watchdog blames for a hang. Its ranks are objects in this process, so their hosts all stand at one line."""

import gc
import sys
import threading
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

from polyhead.train.distributed.watchdog import Watchdog, stack_of


def verdict(monkeypatch, finished_by_rank):
    """Each rank has queued five steps, of which its GPU has finished so many. None is a GPU that has failed."""
    store, said, messages = dist.HashStore(), threading.Event(), []
    monkeypatch.setattr(Watchdog, "end_job", lambda _, status, message=None: (messages.append(message), said.set()))
    for rank in range(3):
        Watchdog.register(store, rank)
    dogs = [Watchdog(store, rank, ["a", "a", "b"]) for rank in range(3)]

    def event(step, finished):
        def query():
            if finished is None:
                raise RuntimeError("CUDA error: unspecified launch failure")
            return step <= finished

        return lambda: SimpleNamespace(record=lambda: None, query=query)

    for dog, finished in zip(dogs, finished_by_rank, strict=True):
        for step in range(1, 6):
            monkeypatch.setattr(torch.cuda, "Event", event(step, finished))
            dog.gpu.mark()
        dog.limit, dog._tick = 1, 0.05
    try:
        assert said.wait(60)
    finally:
        for dog in dogs:
            dog.close()
    return messages[0]


@pytest.mark.parametrize(
    ("finished", "start"),
    [([4, 4, 3], "rank 2 on b hung"), ([4, None, 4], "rank 1 on a hung"), ([4] * 3, "all 3 ranks")],
)
@pytest.mark.slow
def test_the_rank_whose_gpu_is_behind_is_named_alone(monkeypatch, finished, start):
    assert verdict(monkeypatch, finished).startswith(start)


def test_no_garbage_is_collected_while_another_thread_s_frames_are_read():
    """On Python 3.11, a collection in the middle of reading a frame can crash the process."""
    arrived, leave, during = threading.Event(), threading.Event(), []

    def descend(depth):
        return descend(depth - 1) if depth else (arrived.set(), leave.wait())

    def collected(*_):
        during.append(sys._getframe(1).f_code.co_name)

    thread, threshold = threading.Thread(target=descend, args=[200]), gc.get_threshold()
    thread.start()
    arrived.wait()
    gc.collect()
    gc.set_threshold(50)
    gc.callbacks.append(collected)
    try:
        frames = stack_of(thread)
    finally:
        gc.callbacks.remove(collected)
        gc.set_threshold(*threshold)
        leave.set()
        thread.join()
    assert [frame.code.co_name for frame in frames].count("descend") == 201
    assert "walk_stack" not in during
    assert gc.isenabled()
    assert stack_of(thread) == []
