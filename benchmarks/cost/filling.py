"""A SQLite store as a busy day would leave it, made of copies of one real record."""

import os
import time
from collections.abc import Iterable
from functools import partial
from itertools import islice
from pathlib import Path

from gateway.outcome import Reason
from gateway.policy import DAY, HOUR
from gateway.store.interface import Change, Decision, Search, Store, View
from gateway.store.opening import open_store
from gateway.store.record import Record, State, slot_of

UNCERTAIN_EVERY = 1000
_SPAN = 12 * HOUR
_AT_ONCE = 5000


def key_of(number: int) -> str:
    return f"filled-{number:09}"


async def fill(path: Path, live: int, expiring: int, over_seconds: float) -> float:
    """Adds `live` records, and `expiring` older ones that expire evenly from its return on.

    The store must hold one record, to be copied. Returns a time between the two kinds' creation.
    """
    store = await open_store(str(path))
    try:
        (sample,) = await store.find(Search())
        border = time.time() - _SPAN
        # The oldest go in first, as they would have. Their time is set once the slow part is over.
        old = [_copy(sample, f"old-{n:09}", border - HOUR + n / expiring) for n in range(expiring)]
        await _put(store, old)
        await _put(store, (_live(sample, n, border + _SPAN * (n + 1) / live) for n in range(live)))
        now, gap = time.time(), over_seconds / expiring
        await _put(store, (r._replace(expires_at=now + n * gap) for n, r in enumerate(old)))
    finally:
        await store.close()
    return border


def _copy(sample: Record, key: str, created_at: float) -> Record:
    return sample._replace(
        id=f"{int(created_at * 1e6):013x}{os.urandom(6).hex()}",
        slot=slot_of(sample.team, key),
        key=key,
        to=(f"{key}@example.com",),
        created_at=created_at,
        expires_at=created_at + DAY,
    )


def _live(sample: Record, number: int, created_at: float) -> Record:
    record = _copy(sample, key_of(number), created_at)
    if number % UNCERTAIN_EVERY:
        return record
    return record._replace(state=State.UNCERTAIN, reason=Reason.TIMEOUT, answer=None)


async def _put(store: Store, records: Iterable[Record]) -> None:
    def decide(some: list[Record], _view: View) -> Decision[None]:
        return Decision(None, some)

    rest = iter(records)
    while some := list(islice(rest, _AT_ONCE)):
        # Nothing else has the store open, so there is nothing to lock or to read first.
        await store.apply(Change((), partial(decide, some)))
