"""Access files behind URLs, over HTTP or through fsspec, with retries. A URL is never run as a command."""

import logging
import random
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from polyhead.data_pipeline.errors import Failure, InputError
from polyhead.data_pipeline.imports import require

log = logging.getLogger(__name__)

T = TypeVar("T")

# Seconds before each further attempt. A server that has answered once gets about two minutes to come back.
PAUSES = (0.05, 0.1, 0.2, 0.5, 1, 2, 4, 8, 15, 30, 30, 30)
_AT_FIRST_CONTACT = 6  # how many of the pauses a server gets that has not answered yet
_TIMEOUTS = (10, 60)  # seconds to connect, and between bytes
_PIECE = 8 << 20


class Interrupted(Exception):
    """Signals a transient network fault, which is worth a retry."""


class Unreachable(Failure):
    """Says that a server still failed after all retries."""


class Refused(InputError):
    """Says that a server denied the request, usually for lack of permission."""


@dataclass(frozen=True)
class Stat:
    """Holds a remote file's size in bytes and its version, where the server gives them."""

    size: int | None
    version: str | None  # changes when the content does


def is_url(name: str) -> bool:
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", name)) and not name.startswith("file://")


def is_http(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


def shown(url: str) -> str:
    """Return the URL for messages: without a password, and without a query, which may hold a signature."""
    return re.sub(r"(?<=://)[^/]*@", "", re.sub(r"[?#].*", "", url) if is_http(url) else url)


def join(folder: str, name: str) -> str:
    base, mark, query = folder.partition("?")
    return f"{base.rstrip('/')}/{name}{mark}{query}"


def retried(url: str, action: Callable[[], T], pauses: int | None = None) -> T:
    """Call `action`, retrying with backoff while it raises `Interrupted`. `pauses` limits the retries."""
    for pause in (*PAUSES[:pauses], None):
        try:
            return action()
        except Interrupted as error:
            if pause is None:
                raise Unreachable(f"cannot reach {shown(url)} after several attempts: {error}.") from None
            if pause >= 4:
                log.warning("%s: %s. Trying again.", shown(url), error)
            time.sleep(pause * random.SystemRandom().uniform(0.5, 1.5))  # jitter, so that ranks do not retry at once
    raise AssertionError


class Server:
    """Reads remote files. Make one with `Server.of`.

    `stat` and `read` retry by themselves, whereas `stream` may raise `Interrupted`.
    """

    @staticmethod
    def of(url: str) -> "Server":
        return _Http() if is_http(url) else FileSystem(url)

    def stat(self, url: str) -> Stat | None:
        """Return the file's size and version, or None if there is no such file."""
        return retried(url, lambda: self._stat(url), _AT_FIRST_CONTACT)

    def read(self, url: str, start: int = 0, stop: int | None = None) -> bytes:
        def attempt() -> bytes:
            data = b"".join(self.stream(url, start, stop))
            if stop is not None and len(data) != stop - start:
                raise Interrupted(f"{len(data):,} of {stop - start:,} bytes came")
            return data

        return retried(url, attempt)

    def stream(self, url: str, start: int, stop: int | None) -> Iterator[bytes]:
        raise NotImplementedError

    def _stat(self, url: str) -> Stat | None:
        raise NotImplementedError


class _Http(Server):
    """Reads over HTTP with requests, since fsspec would report a server that is down as a missing file."""

    def __init__(self) -> None:
        self._threads = threading.local()

    @contextmanager
    def _get(self, url: str, start: int, stop: int | None) -> Iterator[Any]:
        import requests

        if not hasattr(self._threads, "session"):
            self._threads.session = requests.Session()
        headers = {"Accept-Encoding": "identity"}
        if start or stop is not None:
            headers["Range"] = f"bytes={start}-{'' if stop is None else stop - 1}"
        try:
            with self._threads.session.get(url, headers=headers, stream=True, timeout=_TIMEOUTS) as response:
                answer = f"{response.status_code} {response.reason}"
                if response.status_code >= 500 or response.status_code in (408, 429):
                    raise Interrupted(f"the server answers {answer}")
                if not response.ok and response.status_code not in (404, 410, 416):
                    raise Refused(f"cannot read {shown(url)}: the server answers {answer}.")
                yield response
        except (requests.exceptions.SSLError, requests.TooManyRedirects, ValueError) as error:
            if "EOF" in str(error):
                raise Interrupted("the connection broke") from None
            raise InputError(f"cannot read {shown(url)}: {_cause(error)}.") from None
        except requests.RequestException as error:
            raise Interrupted(_cause(error)) from None

    def _stat(self, url: str) -> Stat | None:
        with self._get(url, 0, 1) as response:  # a signed URL allows no HEAD
            if response.status_code in (404, 410):
                return None
            headers = response.headers
            size = headers.get("Content-Range", "").rpartition("/")[2] or headers.get("Content-Length", "")
            return Stat(int(size) if size.isdecimal() else None, headers.get("ETag") or headers.get("Last-Modified"))

    def stream(self, url: str, start: int, stop: int | None) -> Iterator[bytes]:
        import urllib3

        with self._get(url, start, stop) as response:
            if not response.ok:
                raise InputError(f"{shown(url)} is missing or cut: the server answers {response.status_code}.")
            at = start if response.status_code == 206 else 0  # some servers ignore ranges
            try:
                for data in response.raw.stream(1 << 16, decode_content=False):
                    yield data[max(0, start - at) : None if stop is None else stop - at]
                    at += len(data)
                    if stop is not None and at >= stop and response.status_code != 206:
                        return
            except urllib3.exceptions.HTTPError as error:
                raise Interrupted(_cause(error)) from None


class FileSystem(Server):
    """Reads and writes S3 and the other stores of fsspec, which find their credentials in their usual places."""

    def __init__(self, url: str) -> None:
        import fsspec

        protocol = urlsplit(url).scheme
        if protocol in ("s3", "s3a"):
            require("s3fs", "s3")
        try:
            self.fs = fsspec.filesystem(
                protocol,
                skip_instance_cache=True,
                use_listings_cache=False,
                **fsspec.get_filesystem_class(protocol)._get_kwargs_from_urls(url),
            )
        except Exception as error:
            raise InputError(f"cannot open {shown(url)}: {str(error).rstrip('.')}.") from None

    @contextmanager
    def errors(self, url: str) -> Iterator[None]:
        """Translate the store's errors into `InputError` or, if they may be transient, `Interrupted`."""
        try:
            yield
        except Failure:
            raise
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(f"there is no {shown(url)}.") from None
        except Exception as error:  # each store has errors of its own
            if isinstance(error, PermissionError) or "Credential" in type(error).__name__:
                raise Refused(f"no access to {shown(url)}: {str(error).rstrip('.')}.") from None
            if isinstance(error, ValueError) or "Validation" in type(error).__name__:
                raise InputError(f"cannot read {shown(url)}: {' '.join(str(error).split())}.") from None
            raise Interrupted(_cause(error)) from None

    def call(self, url: str, action: Callable[[], T]) -> T:
        """Call `action` with retries, translating the store's errors."""

        def attempt() -> T:
            with self.errors(url):
                return action()

        return retried(url, attempt, _AT_FIRST_CONTACT)

    def _stat(self, url: str) -> Stat | None:
        with self.errors(url):
            try:
                info = self.fs.info(url)
            except FileNotFoundError:
                return None
        stamps = (info.get(key) for key in ("ETag", "etag", "md5Hash", "blob_id", "mtime", "LastModified", "created"))
        return Stat(info["size"], next(map(str, filter(None, stamps)), None)) if info["type"] == "file" else None

    def stream(self, url: str, start: int, stop: int | None) -> Iterator[bytes]:
        with self.errors(url):
            stop = self.fs.size(url) if stop is None else stop
            for at in range(start, stop, _PIECE):
                yield self.fs.cat_file(url, start=at, end=min(at + _PIECE, stop))

    def write(self, url: str, path: Path) -> None:
        def attempt() -> None:
            with self.errors(url):
                self.fs.put_file(str(path), url)

        retried(url, attempt)


def _cause(error: BaseException) -> str:
    """Return the text of the innermost error, which unlike those around it does not quote the URL."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return " ".join((getattr(error, "strerror", None) or str(error) or type(error).__name__).split()).rstrip(".")
