"""An HTTP server and an S3 server on loopback, which note each request and fail on cue."""

import logging
import re
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote, urlsplit


class Request(NamedTuple):
    method: str
    path: str  #: with the query
    headers: dict


@contextmanager
def _serving(server):
    thread = threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


class Scripted:
    """`fault(request)` gives None to have a request served, or what is to go wrong."""

    def __init__(self):
        self.requests = []
        self.fault = lambda request: None

    def fail_next(self, *faults):
        waiting = list(faults)
        self.fault = lambda request: waiting.pop(0) if waiting else None

    def _fault(self, request):
        self.requests.append(request)
        return self.fault(request)


class WebServer(Scripted):
    """Serves a folder's files, in ranges, and lists nothing.

    A fault is a status, a (status, headers) pair, "cut" (half the body), "drop" (no reply), "stall", or
    "endless" (a body that has no end).
    """

    def __init__(self, folder):
        super().__init__()
        self.folder, self.url = folder, None
        self.absent_status, self.ranges, self.sent = 404, True, 0


class _WebHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *words):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def _reply(self, status, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": 0, **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def do_GET(self):
        site = self.server.site
        fault = site._fault(Request(self.command, self.path, dict(self.headers)))
        file = site.folder / unquote(urlsplit(self.path).path).lstrip("/")
        self.close_connection = isinstance(fault, str)
        if fault == "stall":
            time.sleep(1)
        elif fault == "endless":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
            while True:
                self.wfile.write(b"#" * 65536)
        elif isinstance(fault, int | tuple):
            self._reply(*fault if isinstance(fault, tuple) else (fault,))
        elif fault != "drop":
            self._send_file(file, site, fault == "cut") if file.is_file() else self._reply(site.absent_status)

    do_HEAD = do_GET

    def _send_file(self, file, site, cut):
        size, headers = file.stat().st_size, {"ETag": f'"{file.stat().st_mtime_ns}"'}
        wanted = site.ranges and re.fullmatch(r"bytes=(\d*)-(\d+)", self.headers.get("Range", ""))
        start, end = 0, size
        if wanted and wanted[1]:
            start, end = int(wanted[1]), min(int(wanted[2]) + 1, size)
        elif wanted:
            start = max(size - int(wanted[2]), 0)
        if wanted:
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        if wanted and start >= size:
            self._reply(416, {"Content-Range": f"bytes */{size}"})
            return
        self._reply(206 if wanted else 200, headers | {"Content-Length": end - start})
        if self.command == "GET" and (count := (end - start) // (2 if cut else 1)):
            self.server.site.sent += count
            with file.open("rb") as source:
                self.connection.sendfile(source, start, count)


@contextmanager
def web_server(folder):
    server, site = ThreadingHTTPServer(("127.0.0.1", 0), _WebHandler), WebServer(folder)
    server.site = site
    with _serving(server) as site.url:
        yield site


class S3Server(Scripted):
    """moto. A fault is a status, or "lost": the request takes effect, but its reply is a 500."""

    SECRET = "s3cr3t-of-the-bucket"
    KEY = "AKIAOFTHETESTS"

    def __init__(self):
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.moto_server.werkzeug_app import create_backend_app
        from moto.s3.models import s3_backends

        super().__init__()
        self.endpoint = None
        self._moto, self._backend = create_backend_app("s3"), s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        self._one_at_a_time = threading.Lock()  # moto's conditional writes are not atomic

    @property
    def options(self):
        return {"endpoint_url": self.endpoint, "key": self.KEY, "secret": self.SECRET}

    def new_bucket(self):
        name = f"bucket{len(self._backend.buckets)}"
        self._backend.create_bucket(name, "us-east-1")
        return f"s3://{name}"

    def contents(self, bucket):
        """Each key's bytes, without a request."""
        keys = self._backend.get_bucket(bucket.removeprefix("s3://")).keys
        return {name: keys[name].value for name in list(keys)}

    def set_contents(self, bucket, contents):
        name = bucket.removeprefix("s3://")
        for key in self.contents(bucket):
            self._backend.delete_object(name, key)
        for key, data in contents.items():
            self._backend.put_object(name, key, data)

    def __call__(self, environ, start_response):
        headers = {name[5:].title(): value for name, value in environ.items() if name.startswith("HTTP_")}
        with self._one_at_a_time:
            fault = self._fault(Request(environ["REQUEST_METHOD"], environ["REQUEST_URI"], headers))
            if fault is None:
                return self._moto(environ, start_response)
            if fault == "lost":
                list(self._moto(environ, lambda *reply: None))
        start_response(f"{500 if fault == 'lost' else fault} Scripted", [("Content-Length", "0")])
        return []


@contextmanager
def s3_server():
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    store = S3Server()
    with _serving(make_server("127.0.0.1", 0, store, threaded=True)) as store.endpoint:
        yield store
