"""Refuse quickly what the server has no room for, and count what it does."""

import asyncio
import time
from typing import Any

from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import Message, Receive, Send

_ROUTES = ("/translate", "/translate_file", "/detect")
_UPLOAD_SECONDS = 60  # A client that takes longer to send its request would keep a place from the others.


class Metrics:
    """These are the figures that `/metrics` shows to Prometheus."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        own: dict[str, Any] = {"namespace": "polyhead", "registry": self.registry}
        self.requests = Counter("requests", "Requests that were answered", ["route", "status"], **own)
        self.seconds = Histogram("request_seconds", "The time to answer an accepted request", ["route"], **own)
        self.waiting = Gauge("requests_waiting", "Requests that are accepted and not yet answered", **own)
        self.batches = Histogram("batch_lines", "Lines in a batch", buckets=[2**n for n in range(10)], **own)


class Limits:
    """This ASGI middleware admits a POST only if the queue has a place for it and its body is small enough."""

    def __init__(self, app: Any, metrics: Metrics, queue: int, size: int) -> None:
        self._app, self._metrics, self._queue, self._size, self._waiting = app, metrics, queue, size, 0
        metrics.waiting.set_function(lambda: self._waiting)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            return await self._app(scope, receive, send)
        route, start = scope["path"] if scope["path"] in _ROUTES else "other", time.perf_counter()

        async def counted(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._metrics.requests.labels(route, message["status"]).inc()
            await send(message)

        async def refuse(status: int, reason: str) -> None:
            headers = {"Retry-After": "1"} if status == 429 else {}
            await JSONResponse({"error": reason}, status, headers)(scope, receive, counted)

        if self._waiting >= self._queue:
            return await refuse(429, f"Slowdown: {self._queue:,} requests are waiting already")
        self._waiting += 1
        try:
            try:
                body = await asyncio.wait_for(self._body(scope, receive), _UPLOAD_SECONDS)
            except TimeoutError:
                return await refuse(408, f"Invalid request: it did not arrive within {_UPLOAD_SECONDS} seconds")
            if body is None:
                return await refuse(413, f"Invalid request: it exceeds the limit of {self._size:,} bytes")
            messages = [body]

            async def replay() -> Message:
                return messages.pop() if messages else await receive()

            if body["type"] == "http.request":  # else the client has left
                await self._app(scope, replay, counted)
                self._metrics.seconds.labels(route).observe(time.perf_counter() - start)
        finally:
            self._waiting -= 1

    async def _body(self, scope: Message, receive: Receive) -> Message | None:
        """Return the whole body as one message, or None as soon as it is known to be too large."""
        body, declared = bytearray(), dict(scope["headers"]).get(b"content-length", b"0")
        while max(len(body), int(declared)) <= self._size:
            message = await receive()
            body += message.get("body", b"")
            if not message.get("more_body") and len(body) <= self._size:
                return {**message, "body": bytes(body)}
        return None
