"""One very large send: how long it makes the others wait, and how much memory it takes."""

import asyncio
import itertools
import json
import random
import time
from collections.abc import Iterator

import aiohttp
import uvloop
from aiohttp import web

from benchmarks.cost.bench import Bench, Row
from benchmarks.cost.memory import AT_REST_MB, megabytes
from benchmarks.rig import mail
from benchmarks.rig.errors import require
from benchmarks.rig.gateways import Gateway

_MEGABYTES = 30
_ALLOWED_MB = AT_REST_MB + 10 * _MEGABYTES
_KEY = "large"


def large(bench: Bench) -> Iterator[Row]:
    """A 30 MB send, as a string and as a JSON list of integers."""
    size, content = _MEGABYTES << 20, random.Random(0).randbytes(1 << 16)
    # The second is what Node's JSON.stringify makes of a Buffer.
    shapes = {
        "a string": (b'"%s"', content.hex().encode()),
        "a list of integers": (b"[%s0]", b"".join(b"%d," % byte for byte in content)),
    }
    for shape, (frame, piece) in shapes.items():
        attachment = frame % (piece * (size // len(piece) + 1))[:size].rstrip(b"0123456789")
        body = json.dumps({**mail.email(_KEY), "attachment": None}).encode()
        took, delay, peak = uvloop.run(_measure(bench, body.replace(b"null", attachment)))
        yield Row(
            f"{_MEGABYTES} MB send, as {shape}",
            f"peak {peak:.0f} MB; took {took:.2f} s; slowest other send {delay * 1000:,.0f} ms",
            f"at most {_ALLOWED_MB} MB",
            peak <= _ALLOWED_MB,
        )


async def _measure(bench: Bench, body: bytes) -> tuple[float, float, float]:
    """On a new gateway, since a peak never goes down."""
    sizes: list[int] = []

    async def accept(request: web.BaseRequest) -> web.Response:
        size = sum([len(chunk) async for chunk in request.content.iter_any()])
        if request.headers["Idempotency-Key"] == _KEY:
            sizes.append(size)
        return web.json_response({"id": "accepted"})

    async with mail.provider_at(accept) as upstream, mail.client() as client:
        with Gateway(bench.folder, upstream) as gateway:
            await _timed_send(client, gateway, "warm-up")
            sending = asyncio.create_task(_timed_send(client, gateway, _KEY, body))
            others, numbers = [], itertools.count()
            while not sending.done():
                others.append(await _timed_send(client, gateway, f"small-{next(numbers)}"))
            took, peak = await sending, megabytes(gateway, peak=True)
    require(sizes == [len(body)], f"the provider had {sizes} of {len(body)} bytes")
    return took, max(others), peak


async def _timed_send(
    client: aiohttp.ClientSession, gateway: Gateway, key: str, body: bytes | None = None
) -> float:
    began = time.perf_counter()
    said = await mail.post(client, gateway.url, key, body)
    require(said == "200 sent", f"the send {key} was answered {said}")
    return time.perf_counter() - began
