"""The time that a proxy adds to one send, when nothing else is going on.

Not with wrk, which pads its latencies with made-up samples after each slow answer. The client's own
time is in the direct figure too, and so drops out.
"""

import http.client
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.cost.bench import Bench, Row
from benchmarks.cost.idemkit_proxy import idemkit_proxy
from benchmarks.cost.load import IDEMKIT, IDEMPOST, UNMARKED, Marks
from benchmarks.cost.nginx import Nginx
from benchmarks.rig import mail
from benchmarks.rig.bare_proxy import bare_proxy
from benchmarks.rig.errors import require
from benchmarks.rig.gateways import Gateway

_ALLOWED_MS = 1.5  # Beside two syncs: the claim's and the answer's.
_SYNCS = 200


def latency(bench: Bench) -> Iterator[Row]:
    """Time added to a first send on one connection, and a disk sync's."""
    with (
        Nginx(bench.folder) as provider,
        bare_proxy(bench.folder, provider.url) as bare,
        Gateway(bench.folder, provider.url) as gateway,
        idemkit_proxy(bench.folder, provider.url) as idemkit,
    ):
        send = partial(_send_ms, provider, bench.seconds)
        turns = {
            "sync": partial(_sync_ms, bench.folder / "synced"),
            "direct": partial(send, provider.url, UNMARKED),
            "SQLite": partial(send, gateway.url, IDEMPOST),
            "idemkit on Redis": partial(send, idemkit.url, IDEMKIT),
            "bare proxy": partial(send, bare.url, UNMARKED),
        }
        times = bench.interleave(turns, "{:.2f} ms")
    sync, direct = median(times.pop("sync")), times.pop("direct")
    allowed = _ALLOWED_MS + 2 * sync
    for name, its_times in times.items():
        added = median(ms - base for ms, base in zip(its_times, direct, strict=True))
        row = Row(f"Added latency, {name}", f"median {added:.2f} ms")
        if name == "SQLite":
            target = f"at most {allowed:.2f} ms: {_ALLOWED_MS} and two syncs"
            row = Row(row.what, row.measured, target, added <= allowed)
        yield row
    yield Row("One disk sync of 4 kB", f"median {sync:.2f} ms")


def _send_ms(provider: Nginx, seconds: int, url: str, marks: Marks) -> float:
    times, before, end = [], provider.received(), time.monotonic() + seconds
    with closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=60)) as connection:
        while time.monotonic() < end:
            key = uuid.uuid4().hex
            body, headers = mail.body(key), mail.headers(key)
            began = time.perf_counter()
            connection.request("POST", mail.PATH, body, headers)
            answer = connection.getresponse()
            answer.read()
            times.append(time.perf_counter() - began)
            said = answer.status, answer.headers.get(marks.header, "")
            require(said == (200, marks.first), f"a first send was answered {said}")
    forwarded = provider.received() - before
    require(forwarded == len(times), f"the provider had {forwarded} of {len(times)} sends")
    return median(times) * 1000


def _sync_ms(path: Path) -> float:
    """Of a page written in place, as in a write-ahead log that is being reused."""
    times = []
    with path.open("wb", buffering=0) as file:
        for _ in range(_SYNCS):
            os.pwrite(file.fileno(), os.urandom(4096), 0)
            began = time.perf_counter()
            os.fdatasync(file.fileno())
            times.append(time.perf_counter() - began)
    return median(times) * 1000
