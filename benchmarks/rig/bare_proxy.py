"""The least that a proxy on the gateway's own libraries can do. It knows nothing of keys.

Usage: python -m benchmarks.rig.bare_proxy UPSTREAM
"""

import asyncio
import json
import socket
import sys
from collections.abc import Iterable
from pathlib import Path

import aiohttp
import uvloop
from aiohttp import web

from benchmarks.rig.processes import Proxy

Headers = Iterable[tuple[str, str]]

_NOT_FORWARDED = {"connection", "content-length", "host", "keep-alive", "transfer-encoding"}


def bare_proxy(folder: Path, upstream: str) -> Proxy:
    return Proxy(folder, "bare proxy", __name__, upstream)


class Forwarder:
    def __init__(self, upstream: str) -> None:
        self._upstream = upstream
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=256),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            auto_decompress=False,
        )

    async def forward(
        self, method: str, target: str, headers: Headers, body: bytes
    ) -> tuple[int, Headers, bytes]:
        url, headers = self._upstream + target, _end_to_end(headers)
        try:
            async with self._session.request(
                method, url, headers=headers, data=body, allow_redirects=False
            ) as answer:
                return answer.status, _end_to_end(answer.headers.items()), await answer.read()
        except aiohttp.ClientError:
            return 502, [], b""


def listen() -> socket.socket:
    """Takes a free port and announces it. Callers queue there until the server is up."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    print(json.dumps({"event": "listening", "url": url}), flush=True)
    return listener


def _end_to_end(headers: Headers) -> Headers:
    return [header for header in headers if header[0].lower() not in _NOT_FORWARDED]


async def _serve(upstream: str) -> None:
    forwarder = Forwarder(upstream)

    async def handle(request: web.BaseRequest) -> web.Response:
        status, headers, body = await forwarder.forward(
            request.method, request.raw_path, request.headers.items(), await request.read()
        )
        return web.Response(status=status, headers=headers, body=body)

    protocol = web.Server(handle, access_log=None)
    server = await asyncio.get_running_loop().create_server(protocol, sock=listen(), backlog=2048)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(sys.argv[1]))
