"""The bare proxy's forwarding behind idemkit, on uvicorn and a Redis that syncs every write.

Usage: python -m benchmarks.cost.idemkit_proxy UPSTREAM REDIS_URL
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import uvloop

from benchmarks.rig.bare_proxy import Forwarder, listen
from benchmarks.rig.processes import Process, Proxy
from benchmarks.rig.programs import REDIS
from tests.support.background import unused_port

_REDIS_SETTINGS = (
    *("--bind", "127.0.0.1", "--appendonly", "yes", "--appendfsync", "always"),
    # A snapshot or a rewrite would run on into another contender's turn.
    *("--save", "", "--auto-aof-rewrite-percentage", "0"),
)


@contextmanager
def idemkit_proxy(folder: Path, upstream: str) -> Iterator[Proxy]:
    port = str(unused_port())
    redis = REDIS.path, "--port", port, "--dir", folder, *_REDIS_SETTINGS
    with (
        Process(folder, "Redis", *redis, ready="Ready to accept connections"),
        Proxy(folder, "idemkit", __name__, upstream, f"redis://127.0.0.1:{port}") as proxy,
    ):
        yield proxy


async def _serve(upstream: str, redis_url: str) -> None:
    # Only this process needs the `benchmark` extra.
    import uvicorn
    from idemkit import HttpConfig, IdempotencyMiddleware, RedisBackend

    forwarder = Forwarder(upstream)

    async def forward(scope: dict[str, Any], receive: Any, send: Any) -> None:
        message = await receive()  # The middleware has read the whole body.
        given = [(name.decode(), value.decode()) for name, value in scope["headers"]]
        status, headers, body = await forwarder.forward(
            scope["method"], scope["path"], given, message["body"]
        )
        raw = [(name.encode(), value.encode()) for name, value in headers]
        raw.append((b"content-length", b"%d" % len(body)))
        await send({"type": "http.response.start", "status": status, "headers": raw})
        await send({"type": "http.response.body", "body": body})

    app = IdempotencyMiddleware(
        forward,
        # It stores a result after it has answered, so 64 callers outgrow the default pool of 100.
        backend=RedisBackend.from_url(redis_url, max_connections=1000),
        config=HttpConfig(scope=lambda request: request.headers["authorization"]),
    )
    config = uvicorn.Config(
        app,
        http="httptools",
        lifespan="off",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
    )
    await uvicorn.Server(config).serve([listen()])


if __name__ == "__main__":
    uvloop.run(_serve(*sys.argv[1:]))
