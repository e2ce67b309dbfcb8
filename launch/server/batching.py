"""Translate the lines of concurrent requests together, in one thread that owns the models."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from polyhead.data_pipeline.errors import InputError
from polyhead.train.inference.lines import Line
from polyhead.train.inference.text_to_text import TextToText

log = logging.getLogger(__name__)

_TURN = 128  # A request has at most this many lines in a batch, so that a document does not hold up a sentence.
_BATCH = 512  # lines


@dataclass(eq=False)
class _Request:
    """A request waits for the `count` best translations of each of its texts. `found` has those that are done."""

    model: TextToText
    texts: list[str]
    count: int
    future: Future[list[list[str]]] = field(default_factory=Future)
    found: list[list[str]] = field(default_factory=list)

    @property
    def turn(self) -> list[str]:
        return self.texts[len(self.found) : len(self.found) + _TURN]


class Batcher:
    """A batch is whatever has arrived while the one before it was decoded, so a lone request never waits."""

    def __init__(self, observe: Callable[[int], None]) -> None:
        """`observe` is told the number of lines in each batch."""
        self._waiting, self._arrived, self._observe = deque[_Request](), threading.Condition(), observe
        threading.Thread(target=self._serve, name="batcher", daemon=True).start()

    def submit(self, model: TextToText, texts: list[str], count: int = 1) -> Future[list[list[str]]]:
        """Return a future of up to `count` translations for each text, best first."""
        request = _Request(model, texts, count)
        request.future.set_running_or_notify_cancel()  # An accepted request is finished, even if its client leaves.
        with self._arrived:
            self._waiting.append(request)
            self._arrived.notify()
        return request.future

    def _serve(self) -> None:
        while True:
            batch = self._next_batch()
            try:
                self._translate(batch)
            except Exception:  # Only the request that is to blame fails.
                for request in batch:
                    try:
                        self._translate([request])
                    except Exception as error:
                        request.future.set_exception(error)
            for request in batch:
                if len(request.found) == len(request.texts) and not request.future.done():
                    request.future.set_result(request.found)
            with self._arrived:
                self._waiting.extend(request for request in batch if not request.future.done())

    def _next_batch(self) -> list[_Request]:
        """Take the oldest request, and the others that want the same of the same model."""
        with self._arrived:
            self._arrived.wait_for(lambda: self._waiting)
            first, batch, lines = self._waiting[0], [], 0
            for request in list(self._waiting):
                if request.model is first.model and request.count == first.count and lines < _BATCH:
                    self._waiting.remove(request)
                    batch.append(request)
                    lines += len(request.turn)
            return batch

    def _translate(self, batch: list[_Request]) -> None:
        model, count, turns = batch[0].model, batch[0].count, [request.turn for request in batch]
        options = model.options(nbest=count if count > 1 else None)
        answers = list(model.answers([Line(1, text) for turn in turns for text in turn], options))
        if refusal := next(filter(None, (answer.refusal for answer in answers)), None):
            raise InputError(f"a line {refusal}.")
        self._observe(len(answers))
        remaining = iter(answers)
        for request, turn in zip(batch, turns, strict=True):
            request.found += [[one.text for one in next(remaining).translations] for _ in turn]
