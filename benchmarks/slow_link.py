"""A web server on loopback that is as slow as a distant archive, and that counts what it serves."""

import asyncio
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from aiohttp import web

DELAY_SECONDS, BYTES_PER_SECOND = 0.08, 100e6 / 8
_HANDSHAKES = 2  # round trips of TCP and TLS, before a connection's first request
_PIECE_BYTES = 1 << 16
_SLACK_SECONDS = 0.005  # a late wake-up must not slow the link


class _Archive:
    def __init__(self, root: Path) -> None:
        self._root, self._connections = root, weakref.WeakSet()
        self._busy_until, self._traffic = 0.0, {"requests": 0, "bytes": 0}

    async def report(self, request: web.Request) -> web.Response:
        """The traffic since the last report."""
        traffic, self._traffic = self._traffic, dict.fromkeys(self._traffic, 0)
        return web.json_response(traffic)

    async def serve(self, request: web.Request) -> web.StreamResponse:
        self._traffic["requests"] += 1
        trips = 1 + _HANDSHAKES * (request.task not in self._connections)
        self._connections.add(request.task)
        await asyncio.sleep(trips * DELAY_SECONDS)
        path = self._root / request.match_info["path"]
        if path.is_dir():
            links = (f'<a href="{each.name}{"/" * each.is_dir()}">.</a>' for each in path.iterdir())
            return web.Response(text="\n".join(links), content_type="text/html")
        return await self._send(request, path) if path.is_file() else web.Response(status=404)

    async def _send(self, request: web.Request, path: Path) -> web.StreamResponse:
        info = path.stat()
        span = range(info.st_size)[request.http_range]
        reply = web.StreamResponse(headers={"Accept-Ranges": "bytes", "ETag": f'"{info.st_mtime_ns}"'})
        if "Range" in request.headers:
            reply.set_status(206 if span else 416)
            served = f"{span.start}-{span.stop - 1}" if span else "*"
            reply.headers["Content-Range"] = f"bytes {served}/{info.st_size}"
        reply.content_length = len(span)
        with suppress(ConnectionError), path.open("rb") as file:
            await reply.prepare(request)
            file.seek(span.start)
            for start in span[::_PIECE_BYTES] if request.method == "GET" else ():
                piece = file.read(min(_PIECE_BYTES, span.stop - start))
                await self._take_turn(len(piece))
                await reply.write(piece)
        return reply

    async def _take_turn(self, nbytes: int) -> None:
        """All connections share one link."""
        self._traffic["bytes"] += nbytes
        self._busy_until = (
            max(self._busy_until, time.monotonic() - _SLACK_SECONDS) + nbytes / BYTES_PER_SECOND
        )
        await asyncio.sleep(self._busy_until - time.monotonic())


@contextmanager
def slow_server(root: Path) -> Iterator[str]:
    """Serve a folder at the URL that this yields. `/traffic` there reports the requests and bytes."""
    archive, app, loop = _Archive(root), web.Application(), asyncio.new_event_loop()
    app.add_routes([web.get("/traffic", archive.report), web.get("/{path:.*}", archive.serve)])
    runner = web.AppRunner(app, access_log=None)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
