"""An HTTP server and an S3 server on loopback, which note each request and fail on cue."""

import gzip
import io
import json
import os
import re
import select
import socket
import sys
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
    "endless" (a body that has no end). The attributes give it the manners of other servers.
    """

    def __init__(self, folder):
        super().__init__()
        self.folder, self.url = folder, None
        self.absent_status, self.ranges, self.sent, self.connections = 404, True, 0, 0
        self.length = "given"  #: or "chunked", or "closed": the body ends with the connection
        #: Or "date"; "now", the date of the request; "by connection", as from three servers; or None.
        self.validator = "etag"
        self.most_in_range = 1 << 62
        #: As a cache in front: the folder whose copy of a file answers a request, or None to pass it on.
        self.cached = lambda request: None
        self.coding = None  #: "applied" gzips each file, asked or not; "named" only says that it did

    def fetches(self, part="Npix="):
        """The GET requests whose paths hold this."""
        return [request for request in self.requests if request.method == "GET" and part in request.path]


class _ManyAtOnce(ThreadingHTTPServer):
    request_queue_size = 128


class _WebHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *words):
        pass

    def handle(self):
        self.server.site.connections += 1
        self.number = self.server.site.connections
        with suppress(ConnectionError):
            super().handle()

    def _reply(self, status, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": 0, **(headers or {})}.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()

    def do_GET(self):
        site = self.server.site
        fault = site._fault(request := Request(self.command, self.path, dict(self.headers)))
        path, cached = unquote(urlsplit(self.path).path).lstrip("/"), site.cached(request)
        file = (cached if cached and (cached / path).is_file() else site.folder) / path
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

    def do_CONNECT(self):
        """As a proxy, which joins the client to another port on loopback."""
        self.server.site.requests.append(Request(self.command, self.path, dict(self.headers)))
        self.close_connection = True
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as onward:
            self._reply(200)
            other = {self.connection: onward, onward: self.connection}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)

    def _validators(self, changed_ns, site):
        return {
            "etag": {"ETag": f'"{changed_ns}"'},
            "date": {"Last-Modified": self.date_time_string(changed_ns // 10**9)},
            "now": {"Last-Modified": self.date_time_string(time.time() + len(site.requests))},
            "by connection": {"ETag": f'"{changed_ns}-{self.number % 3}"'},
            None: {},
        }[site.validator]

    def _send_file(self, file, site, cut):
        with file.open("rb") as source:
            found = os.fstat(source.fileno())
            size, headers = found.st_size, self._validators(found.st_mtime_ns, site)
            if site.coding:
                headers["Content-Encoding"] = "gzip"
            if site.coding == "applied":
                size = len(packed := gzip.compress(source.read(), 1, mtime=0))
                source = io.BytesIO(packed)
            wanted = site.ranges and re.fullmatch(r"bytes=(\d*)-(\d+)", self.headers.get("Range", ""))
            start, end = 0, size
            if wanted and wanted[1]:
                start, end = int(wanted[1]), min(int(wanted[2]) + 1, size)
            elif wanted:
                start = max(size - int(wanted[2]), 0)
            if wanted:
                end = min(end, start + site.most_in_range)
                headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
            if wanted and start >= size:
                self._reply(416, {"Content-Range": f"bytes */{size}"})
                return
            headers["Content-Length"] = end - start if site.length == "given" else None
            headers["Transfer-Encoding"] = "chunked" if site.length == "chunked" else None
            headers["Connection"] = "close" if site.length == "closed" else None
            self._reply(206 if wanted else 200, headers)
            if self.command == "GET":
                self._send_body(source, start, end - start, site, cut)

    def _send_body(self, source, start, size, site, cut):
        site.sent += (count := size // (2 if cut else 1))
        if count:
            self.wfile.write(b"%x\r\n" % size if site.length == "chunked" else b"")
            self.connection.sendfile(source, start, count)
        if site.length == "chunked" and not cut:
            self.wfile.write(b"\r\n0\r\n\r\n" if count else b"0\r\n\r\n")


@contextmanager
def web_server(folder, tls=None):
    server, site = _ManyAtOnce(("127.0.0.1", 0), _WebHandler), WebServer(folder)
    server.site = site
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    with _serving(server) as url:
        site.url = url.replace("http", "https") if tls else url
        yield site


class S3Server(Scripted):
    """moto. A fault is a status, or "lost": the request takes effect, but its reply is a 500.

    The headers in `ignored` are dropped from each request.
    """

    SECRET = "s3cr3t-of-the-bucket"
    KEY = "AKIAOFTHETESTS"

    def __init__(self):
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.moto_server.werkzeug_app import create_backend_app
        from moto.s3.models import s3_backends

        super().__init__()
        self.endpoint, self.ignored = None, ()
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

    def publish(self, bucket):
        """Let anybody read it."""
        rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": "arn:aws:s3:::*"}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
        self._backend.put_bucket_policy(bucket.removeprefix("s3://"), policy.encode())

    def __call__(self, environ, start_response):
        headers = {name[5:].title(): value for name, value in environ.items() if name.startswith("HTTP_")}
        for name in self.ignored:
            environ.pop(f"HTTP_{name.upper()}", None)
        with self._one_at_a_time:
            fault = self._fault(Request(environ["REQUEST_METHOD"], environ["REQUEST_URI"], headers))
            if fault is None:
                return self._moto(environ, start_response)
            if fault == "lost":
                list(self._moto(environ, lambda *reply: None))
        start_response(f"{500 if fault == 'lost' else fault} Scripted", [("Content-Length", "0")])
        return []


class _S3Handler(BaseHTTPRequestHandler):
    """Keeps its connection. Werkzeug's server takes a new one, and a new thread, for each request."""

    protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1

    def answer(self):
        from werkzeug.test import run_wsgi_app

        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        environ = {f"HTTP_{name.upper().replace('-', '_')}": value for name, value in self.headers.items()}
        environ |= {name: environ.pop(f"HTTP_{name}", "") for name in ("CONTENT_TYPE", "CONTENT_LENGTH")}
        environ |= {"REQUEST_METHOD": self.command, "REQUEST_URI": self.path, "RAW_URI": self.path}
        environ |= {"PATH_INFO": unquote(path, "latin-1"), "QUERY_STRING": query, "SCRIPT_NAME": ""}
        environ |= {"wsgi.input": io.BytesIO(body), "wsgi.url_scheme": "http", "wsgi.errors": sys.stderr}
        parts, status, headers = run_wsgi_app(self.server.store, environ, buffered=True)
        data = b"".join(parts)
        headers.setdefault("Content-Length", str(len(data)))
        self.send_response_only(int(status[:3]))
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def handle_expect_100(self):
        super().handle_expect_100()
        self.wfile.flush()
        return True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()


@contextmanager
def s3_server():
    server = ThreadingHTTPServer(("127.0.0.1", 0), _S3Handler, bind_and_activate=False)
    server.store, server.request_queue_size = S3Server(), 128
    server.server_bind()
    server.server_activate()
    with _serving(server) as server.store.endpoint:
        yield server.store
