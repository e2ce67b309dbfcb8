"""Serve models over HTTP, with LibreTranslate's API and a page to try them on."""

import argparse
import copy
import logging
import os
import signal
import socket
from collections.abc import Sequence

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.imports import require
from polyhead.launch.console import flags

log = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("polyhead serve", description=__doc__)
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help=f"{flags.MODEL_HELP}; each serves its own directions")
    add("--host", default="127.0.0.1", metavar="H", help="0.0.0.0 lets other machines in (default: 127.0.0.1)")
    add("--port", type=int, default=5000, metavar="N", help="0 takes a free one (default: 5000)")
    add("--api-key", metavar="K", help="that requests must carry (default: $POLYHEAD_API_KEY, else none)")
    add("--max-queue", type=int, default=128, metavar="N", help="requests that may wait (default: 128)")
    add("--max-bytes", type=int, default=5_000_000, metavar="N", help="in a request (default: 5000000)")
    add("--device", metavar="D", help=flags.DEVICE_HELP)
    flags.add_precision(parser, engines=True)
    flags.add_fastest(parser)
    options = parser.parse_intermixed_args(arguments)
    if min(options.max_queue, options.max_bytes) < 1 or not 0 <= options.port < 1 << 16:
        raise InputError("--max-queue and --max-bytes must be 1 or more, and --port from 0 to 65535.")
    if options.api_key == "":
        raise InputError("--api-key is empty. Give a key, or leave the flag out.")
    uvicorn, *_ = (require(name, "server") for name in ("uvicorn", "fastapi", "python_multipart", "prometheus_client"))
    from polyhead.launch.console.loading import load_as_flagged
    from polyhead.launch.server.app import make_app
    from polyhead.launch.server.languages import Directory

    with _listening(options.host, options.port) as listener:
        models = {name: load_as_flagged([name], copy.copy(options), "translation") for name in options.models}
        key = options.api_key or os.environ.get("POLYHEAD_API_KEY") or None
        app = make_app(directory := Directory(models), key, options.max_queue, options.max_bytes)
        directory.warm_up()
        host, port = listener.getsockname()[:2]
        if not key and not host.startswith(("127.", "::1")):
            log.warning("anyone who can reach this machine can use the server. --api-key restricts it")
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False))
        # uvicorn finishes its requests on these signals and then raises them again, which must not end the process.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        log.info("serving %s on http://%s:%d", ", ".join(models), f"[{host}]" if ":" in host else host, port)
        server.run([listener])
    return 0


def _listening(host: str, port: int) -> socket.socket:
    """Take the port before the models are loaded, so that a mistake shows at once."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"cannot listen on {host}, port {port}: {str(error.strerror).partition(' (')[0]}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
