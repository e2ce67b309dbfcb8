"""Define the routes. Their parameters, answers and error messages are those of LibreTranslate 1.9."""

import asyncio
import hmac
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote

from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse, JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.text.languages import english_name
from polyhead.launch.server.batching import Batcher
from polyhead.launch.server.downloads import Downloads
from polyhead.launch.server.languages import Directory
from polyhead.launch.server.limits import Limits, Metrics
from polyhead.train import documents, pages
from polyhead.train.documents.formats.html import translated_pages
from polyhead.train.documents.segments import Translate, Translation

_MOST_ALTERNATIVES = 10
_SUFFIXES = [".txt", *(suffix for suffixes in documents.SUFFIXES.values() for suffix in suffixes)]
_LINE_END = re.compile(r"(\s*[\r\n]\s*|^\s+|\s+$)")
_PARAMETERS: dict[str, dict[str, Any]] = {
    "q": {"oneOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}], "example": "A dog runs."},
    "file": {"type": "string", "format": "binary"},
    "source": {"type": "string", "example": "auto"},
    "target": {"type": "string", "example": "de"},
    "format": {"type": "string", "enum": ["text", "html"]},
    "alternatives": {"type": "integer", "minimum": 0, "maximum": _MOST_ALTERNATIVES, "example": 0},
    "api_key": {"type": "string", "example": ""},
}


def _takes(*required: str, optional: tuple[str, ...] = ()) -> dict[str, Any]:
    """Describe a route's body for OpenAPI, which FastAPI cannot infer for a route that takes both JSON and forms."""
    properties = {name: _PARAMETERS[name] for name in (*required, *optional, "api_key")}
    schema = {"schema": {"type": "object", "required": required, "properties": properties}}
    kinds = ["multipart/form-data"] if "file" in required else ["application/json", "application/x-www-form-urlencoded"]
    return {"requestBody": {"required": True, "content": dict.fromkeys(kinds, schema)}}


class Service:
    """A service answers the requests that need a model."""

    def __init__(self, directory: Directory, batcher: Batcher, api_key: str | None, size: int) -> None:
        self._directory, self._batcher, self._api_key, self._size = directory, batcher, api_key, size
        self.downloads = Downloads()

    async def _given(self, request: Request, *required: str) -> dict[str, Any]:
        """Return the parameters of the JSON body, or of the form and the query, once the key has been checked."""
        if re.match(r"application/(.*\+)?json", request.headers.get("content-type", "")):
            try:
                given = await request.json()
            except (ValueError, RecursionError):
                given = None
            if not isinstance(given, dict):
                raise InputError("Invalid JSON format")
        else:
            given = dict(await request.form(max_part_size=self._size)) | dict(request.query_params)
        key = given.get("api_key") or request.headers.get("authorization", "").removeprefix("Bearer ")
        if self._api_key and not key:
            raise InputError("Please contact the server operator to get an API key")
        if self._api_key and not hmac.compare_digest(str(key).encode(errors="replace"), self._api_key.encode()):
            raise HTTPException(403, "Invalid API key")
        for name in required:
            if not given.get(name):
                raise InputError(f"Invalid request: missing {name} parameter")
            values = given[name] if name == "q" and isinstance(given[name], list) else [given[name]]
            if not all(isinstance(value, UploadFile if name == "file" else str) for value in values):
                raise InputError(f"Invalid request: {name} parameter is not {'a file' if name == 'file' else 'text'}")
        return given

    def _languages(self, given: dict[str, Any], text: str) -> tuple[dict[str, Any], str]:
        """Return the source language with its confidence, and the target language."""
        source = None if given["source"] == "auto" else self._directory.code(given["source"])
        target = self._directory.code(given["target"])
        if source:
            return {"confidence": 100.0, "language": source}, target
        return self._directory.detected(text, self._directory.sources(target))[0], target

    def _translator(self, source: str, target: str) -> Translate:
        """Return a function that translates lines, and blocks its thread meanwhile."""
        model = self._directory.model(source, target)
        return lambda texts: [found[0] for found in self._batcher.submit(model, texts).result()]

    async def translate(self, request: Request) -> JSONResponse:
        """Translate a text, or a list of texts. Line breaks are kept, and so is the markup of HTML."""
        given = await self._given(request, "q", "source", "target")
        try:
            alternatives = max(0, int(given.get("alternatives") or 0))
        except (ValueError, TypeError, OverflowError):
            raise InputError("Invalid request: alternatives parameter is not a number") from None
        if alternatives > _MOST_ALTERNATIVES:
            raise InputError(f"Invalid request: alternatives parameter must be <= {_MOST_ALTERNATIVES}")
        texts = given["q"] if (is_list := isinstance(given["q"], list)) else [given["q"]]
        texts = [text.encode(errors="replace").decode() for text in texts]  # JSON can hold half a character.
        detected, target = self._languages(given, " ".join(texts[:100]))
        source, kind = detected["language"], given.get("format") or "text"
        if kind not in ("text", "html"):
            raise InputError(f"{str(kind)[:40]!a} format is not supported".replace("'", ""))
        if source == target:
            found = [[text] for text in texts]
        elif kind == "html":
            job = Translation(File.of_bytes(b"", "q"), self._translator(source, target), source, target)
            found = [[page] for page in await run_in_threadpool(translated_pages, texts, job)]
        else:
            found = await self._texts(texts, source, target, alternatives + 1)
        answer: dict[str, list[Any]] = {"translatedText": [some[0] for some in found]}
        answer |= {"detectedLanguage": [detected] * len(texts)} if given["source"] == "auto" else {}
        answer |= {"alternatives": [some[1:] for some in found]} if alternatives else {}
        return JSONResponse(answer if is_list else {name: values[0] for name, values in answer.items()})

    async def _texts(self, texts: list[str], source: str, target: str, count: int) -> list[list[str]]:
        """Return up to `count` distinct translations of each text, a line at a time."""
        parts = [_LINE_END.split(text) for text in texts]  # Lines and the white space between them alternate.
        lines = list(dict.fromkeys(line for own in parts for line in own[::2] if line))
        waiting = self._batcher.submit(self._directory.model(source, target), lines, count)
        found = dict(zip(lines, await asyncio.wrap_future(waiting), strict=True))

        def ranked(own: list[str], rank: int) -> str:
            return "".join(found[part][: rank + 1][-1] if part in found else part for part in own)

        return [list(dict.fromkeys(ranked(own, rank) for rank in range(count))) for own in parts]

    async def detect(self, request: Request) -> JSONResponse:
        """Say which of the served languages a text is in."""
        text = (await self._given(request, "q"))["q"]
        text = " ".join(text[:100]) if isinstance(text, list) else text
        return JSONResponse(self._directory.detected(text.encode(errors="replace").decode()))

    async def translate_file(self, request: Request) -> JSONResponse:
        """Translate a document, and say where it can be fetched for the next half hour."""
        given = await self._given(request, "file", "source", "target")
        name, content = PurePosixPath((given["file"].filename or "").replace("\\", "/")), await given["file"].read()
        await given["file"].close()
        if not name.name or not content:
            raise InputError("Invalid request: empty file")
        if name.suffix.lower() not in _SUFFIXES or re.match(rb"\x1f\x8b|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd", content):
            raise InputError("Invalid request: file format not supported")
        detected, target = self._languages(given, content[:8000].decode(errors="replace"))
        languages, kind = (detected["language"], target), documents.format_of(name.name) or "text"
        file, translate = File.of_bytes(content, name.name), self._translator(*languages)
        output = await run_in_threadpool(documents.translate_document, file, kind, translate, languages)
        key = await run_in_threadpool(self.downloads.add, f"{name.stem}_{target}{name.suffix}", output)
        return JSONResponse({"translatedFileUrl": str(request.url_for("download_file", filename=key + name.suffix))})

    def download_file(self, filename: str) -> Response:
        """Fetch a translated document."""
        if not (found := self.downloads.get(filename.partition(".")[0])):
            raise HTTPException(404, "Invalid filename")
        headers = {"Content-Disposition": f"attachment; filename*=utf-8''{quote(found[0], safe='')}"}
        return Response(found[1], 200, headers | {"X-Content-Type-Options": "nosniff"}, "application/octet-stream")


def make_app(directory: Directory, api_key: str | None, queue: int, size: int) -> FastAPI:
    """Return the application. It holds at most `queue` requests at once, each of at most `size` bytes."""
    metrics = Metrics()
    service = Service(directory, Batcher(metrics.batches.observe), api_key, size)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        service.downloads.close()

    app = FastAPI(title="Polyhead", version=version("polyhead"), lifespan=lifespan, redoc_url=None)
    app.add_middleware(Limits, metrics=metrics, queue=queue, size=size)
    app.add_middleware(CORSMiddleware, allow_origins=["*"], allow_methods=["GET", "POST"], allow_headers=["*"])
    app.add_exception_handler(InputError, _input_error)
    app.add_exception_handler(HTTPException, _http_error)
    app.add_exception_handler(Exception, lambda *_: JSONResponse({"error": "Cannot translate text"}, 500))
    optional = ("format", "alternatives")
    app.post("/translate", openapi_extra=_takes("q", "source", "target", optional=optional))(service.translate)
    app.post("/translate_file", openapi_extra=_takes("file", "source", "target"))(service.translate_file)
    app.post("/detect", openapi_extra=_takes("q"))(service.detect)
    app.get("/download_file/{filename}")(service.download_file)
    listed = directory.listed()
    source, target = ({"code": code, "name": english_name(code)} for code in directory.first)
    page = pages.render("translate.html", languages=listed, needs_key=bool(api_key), suffixes=_SUFFIXES)

    @app.get("/languages")
    async def languages() -> list[dict[str, Any]]:
        """List the languages, each with those that it can be translated into."""
        return listed

    @app.get("/frontend/settings")
    async def settings() -> dict[str, Any]:
        """Tell a client what this server offers."""
        keys = {"apiKeys": bool(api_key), "keyRequired": bool(api_key)}
        files = {"filesTranslation": True, "supportedFilesFormat": _SUFFIXES}
        others = {"charLimit": -1, "frontendTimeout": 500, "suggestions": False}
        return keys | files | others | {"language": {"source": source, "target": target}}

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answer as soon as the models are loaded, however long the queue is."""
        return {"status": "ok"}

    @app.get("/metrics")
    async def prometheus() -> Response:
        """Show the counts of requests, their times and the sizes of batches, for Prometheus."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def front_page() -> HTMLResponse:
        return HTMLResponse(page)

    return app


def _input_error(_: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"error": str(error).encode(errors="replace").decode()}, 400)


def _http_error(_: Request, error: Any) -> JSONResponse:
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)
