"""A full store beside an empty one, and an operator's searches in it."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median

import uvloop

from benchmarks.cost.bench import Bench, Row, ratio_row
from benchmarks.cost.filling import UNCERTAIN_EVERY, fill, key_of
from benchmarks.cost.load import Load
from benchmarks.cost.nginx import Nginx
from benchmarks.rig import mail
from benchmarks.rig.command import progress
from benchmarks.rig.errors import require
from benchmarks.rig.gateways import Gateway
from tests.support.gateways import fetch

# The full gateway is paused for half of the time, so it has to sweep about twice as fast.
_EXPIRING_PER_SECOND = 500
_PAGE, _PAGES = 50, 100


def million(bench: Bench) -> Iterator[Row]:
    """First sends and searches on a full store, while the sweeper works."""
    store = bench.folder / "full.db"
    with Nginx(bench.folder) as provider:
        with Gateway(bench.folder, provider.url, store) as gateway:
            fetch("POST", gateway.url, mail.PATH, mail.body("sample"), mail.headers("sample"))
        progress(f"  filling a store with {bench.records:,} records ...")
        seconds = 60 + 2 * bench.rounds * (bench.seconds + 2)  # Longer than the rounds can take.
        border = uvloop.run(fill(store, bench.records, _EXPIRING_PER_SECOND * seconds, seconds))
        size = store.stat().st_size / 2**20

        with (
            Gateway(bench.folder, provider.url, store) as full,
            Gateway(bench.folder, provider.url) as empty,
        ):
            loads = Load(full, provider), Load(empty, provider)
            for load in loads:
                load.warm_up()
            before = _count_before(border, "created_at", store)
            turns = {
                "full": partial(_alone, loads[0], empty, bench.seconds),
                "empty": partial(_alone, loads[1], full, bench.seconds),
            }
            rates = bench.interleave(turns, "{:,.0f}/s")
            left = _count_before(border, "created_at", store)
            overdue = _count_before(time.time(), "expires_at", store)
            require(0 < left < before, "the sweeper was not at work throughout")

            of = f"the empty store's {median(rates['empty']):,.0f}/s"
            what = f"First sends, {bench.records:,} live records"
            yield ratio_row(what, rates["full"], rates["empty"], of, at_least=0.8)
            yield Row("  the file", f"{size:,.0f} MB")
            yield Row("  the sweeper", f"deleted {before - left:,}; {overdue:,} were still due")
            yield from _searches(bench, full, border)


def _alone(load: Load, other: Gateway, seconds: int) -> float:
    """Or the sweeper would do its work in the empty store's turn, and slow that one instead."""
    with other.paused():
        return load.rate(seconds)


def _count_before(moment: float, column: str, store: Path) -> int:
    with closing(sqlite3.connect(f"{store.as_uri()}?mode=ro", uri=True)) as database:
        sql = f"SELECT count(*) FROM idempost_records WHERE {column} < ?"
        return int(database.execute(sql, [moment]).fetchone()[0])


def _searches(bench: Bench, gateway: Gateway, border: float) -> Iterator[Row]:
    uncertain = min(_PAGE, len(range(0, bench.records, UNCERTAIN_EVERY)))
    long_ago = datetime.fromtimestamp(border + 3600, UTC).isoformat()
    searches: dict[str, tuple[dict[str, str], int]] = {
        "the newest page": ({}, _PAGE),
        "q, for the oldest key": ({"q": key_of(0)}, 1),
        "q, with no match": ({"q": "nobody@example.org"}, 0),
        "state=uncertain": ({"state": "uncertain"}, uncertain),
        "reason=timeout": ({"reason": "timeout"}, uncertain),
        "team, with no match": ({"team": "nobody"}, 0),
        "until, 11 hours ago": ({"until": long_ago}, _PAGE),
    }
    for what, (filters, records) in searches.items():
        ms = median(_listing_ms(gateway, filters, 1, records) for _ in range(bench.rounds))
        yield Row(f"  /api/keys: {what}", f"median {ms:,.1f} ms")
    ms = _listing_ms(gateway, {}, _PAGES, _PAGES * _PAGE) / _PAGES
    yield Row(f"  /api/keys: {_PAGES} pages by cursor", f"mean {ms:,.1f} ms a page")


def _listing_ms(gateway: Gateway, filters: dict[str, str], pages: int, records: int) -> float:
    began = time.perf_counter()
    listing = islice(gateway.pages(limit=_PAGE, **filters), pages)
    found = {record["id"] for page in listing for record in page}
    took = time.perf_counter() - began
    require(len(found) == records, f"{filters} listed {len(found)} records, and not {records}")
    return took * 1000
