"""Servers on loopback that fail on purpose."""

import re
import select
import socket
import socketserver
import threading
import zlib
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def _serving(server):
    server.daemon_threads, server.handle_error = True, lambda *_: None
    server.socket.listen(128)
    server.url = f"http://127.0.0.1:{server.server_address[1]}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


class _Files(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, self.server.folder / self.path.partition("?")[0].lstrip("/")
        if not path.is_file():
            return self.send_error(server.absent)
        data = path.read_bytes()
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")) if server.ranges else None
        start, stop = (int(asked[1]), min(len(data), int(asked[2] or len(data)) + 1)) if asked else (0, len(data))
        body = data[start:stop]
        fault = server.fault(len(body)) if len(body) > 1 else None
        if fault == "busy":
            return self.send_error(503)
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{zlib.crc32(data)}"')
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{len(data)}")
        self.end_headers()
        body = body[: len(body) // 2] if fault == "cut" else body
        if len(body) > 1:
            server.sent.append((path.name, start, len(body)))
        return self.wfile.write(body)

    def log_message(self, *_):
        pass


def web_server(folder):
    """`fault(size)` may answer "cut" or "busy" for a request; `sent` lists each answer's file, start and size."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Files)
    server.absent = 404
    server.folder, server.ranges, server.sent, server.fault = folder, True, [], lambda size: None
    return _serving(server)


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.behind)) as inner, suppress(OSError):
            while True:
                for end in select.select([self.request, inner], [], [])[0]:
                    if not (data := end.recv(1 << 16)):
                        return
                    if end is inner and self.server.drop():
                        self.request.sendall(data[: len(data) // 2])
                        return
                    (inner if end is self.request else self.request).sendall(data)


def dropping_proxy(port, drop):
    """Relays to `port`, and breaks the connection in the middle of an answer whenever `drop()` says so."""
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Relay)
    server.behind, server.drop = port, drop
    return _serving(server)
