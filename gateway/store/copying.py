"""Copying every record from one store into another."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from functools import partial

from gateway.store.interface import Change, Decision, Search, Store, View
from gateway.store.record import Record

_PAGE = 500


@dataclass(slots=True)
class Tally:
    copied: int = 0
    present: int = 0  # Already there, so that an interrupted copy can be run again.
    outranked: int = 0  # Copied for the listing only: the target has its own record for the key.


async def copy_records(source: Store, target: Store) -> AsyncIterator[Tally]:
    """Yields the tally so far after each page. Nothing in the target is overwritten."""
    tally, after = Tally(), None
    while page := await source.find(Search(oldest_first=True, after=after, limit=_PAGE)):
        slots, ids = {record.slot for record in page}, [record.id for record in page]
        absent = await target.apply(Change(slots, partial(_absent, page), ids))
        outranked = await target.apply(Change(slots, partial(_add, absent)))
        for record_id in await source.with_payload(ids):
            if payload := await source.payload(record_id):
                await target.keep_payloads({record_id: payload})
        tally.copied += len(absent)
        tally.present += len(page) - len(absent)
        tally.outranked += outranked
        after = page[-1].created_at, page[-1].id
        yield tally


def _absent(page: Sequence[Record], view: View) -> Decision[list[Record]]:
    return Decision([record for record in page if view.get(record.id) is None])


def _add(records: Sequence[Record], view: View) -> Decision[int]:
    slots = {record.slot for record in records}
    taken = {(slot, holder.part) for slot in slots for holder in view.live(slot)}
    losers = {r.id for r in records if r.live and (r.slot, r.part) in taken}
    return Decision(len(losers), [r._replace(live=False) if r.id in losers else r for r in records])
