"""Acts on the passing of time, in steps small enough that sends never wait long for the store."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial

from gateway.ledger import transitions
from gateway.ledger.send import Observer
from gateway.store.interface import Change, Decision, Store, StoreError, View
from gateway.store.record import Record, State

_INTERVAL = 1.0
_STEP = 200
# With a backlog, the sweeper rests this many times as long as it worked.
_REST = 2.0


class Sweeper:
    def __init__(self, store: Store, observer: Observer) -> None:
        self._store, self._observer = store, observer
        self._next_round = 0.0

    async def take_over(self) -> None:
        """On a store that no other gateway can use, any lease is a dead process's."""
        while self._store.exclusive and await self._end_overdue(every_lease=True):
            pass

    async def run(self) -> None:
        while True:
            began = time.monotonic()
            try:
                more = await self.step()
            except StoreError as error:
                self._observer.store_failed("sweep", error)
                more = False
            await asyncio.sleep(_REST * (time.monotonic() - began) if more else _INTERVAL)

    async def step(self) -> bool:
        """True if there is more to do."""
        more = await self._store.delete_expired(_STEP) == _STEP
        # The rest waits for a backlog, but not for long: a lapsed lease is a doubt not yet shown.
        if more and time.monotonic() < self._next_round:
            return True
        self._next_round = time.monotonic() + _INTERVAL
        return more | await self._store.tidy() | await self._end_overdue()

    async def _end_overdue(self, *, every_lease: bool = False) -> bool:
        records = await self._store.overdue(_STEP, every_lease=every_lease)
        if records:
            slots, ids = [r.slot for r in records], [r.id for r in records]
            change = Change(slots, partial(_decide, ids, every_lease), ids)
            lapsed, expired = await self._store.apply(change)
            for record in lapsed:
                self._observer.turned_uncertain(record)
            for record in expired:
                self._observer.expired_uncertain(record)
        return len(records) == _STEP


def _decide(
    ids: Sequence[str], every_lease: bool, view: View
) -> Decision[tuple[list[Record], list[Record]]]:
    put, lapsed, expired = [], [], []
    for record in filter(None, map(view.get, ids)):
        if (every_lease and record.lease) or transitions.lease_has_lapsed(record, view.now):
            put.append(transitions.interrupted(record, view.now))
            if record.state is State.IN_FLIGHT:
                lapsed.append(put[-1])
        elif record.state is State.UNCERTAIN and transitions.has_expired(record, view.now):
            expired.append(record)
    return Decision((lapsed, expired), put, expired)
