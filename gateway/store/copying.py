"""Copying every record from one store into another."""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from gateway.store.interface import Change, Decision, Search, Store, View
from gateway.store.record import Entry, Record, State

_PAGE = 500

# Whether a live record still holds its key at a given time. That is the ledger's to say.
Holds = Callable[[Record, float], bool]


@dataclass(slots=True)
class Tally:
    copied: int = 0
    present: int = 0  # Already there, so that an interrupted copy can be run again.
    outranked: int = 0  # Copied for the listing only: the target has its own record for the key.


async def copy_records(source: Store, target: Store, holds: Holds) -> AsyncIterator[Tally]:
    """Yields the tally so far after each page. Nothing that only the target knows is lost."""
    tally, after = Tally(), None
    while page := await source.find(Search(oldest_first=True, after=after, limit=_PAGE)):
        slots, ids = {record.slot for record in page}, [record.id for record in page]
        absent, updated = await target.apply(Change(slots, partial(_catch_up, page), ids))
        outranked = await target.apply(Change(slots, partial(_add, absent, holds)))
        for record_id in await source.with_payload(ids):
            if payload := await source.payload(record_id):
                await target.keep_payloads({record_id: payload})
        tally.copied += len(absent) + updated
        tally.present += len(page) - len(absent) - updated
        tally.outranked += outranked
        after = page[-1].created_at, page[-1].id
        yield tally


def _catch_up(page: Sequence[Record], view: View) -> Decision[tuple[list[Record], int]]:
    """Updates what has moved on since an earlier copy. Gives the absent records, and that count."""
    absent, put = [], []
    for record in page:
        if (known := view.get(record.id)) is None:
            absent.append(record)
        elif _continues(record.history, known.history):
            put.append(record._replace(live=record.live and known.live))
    return Decision((absent, len(put)), put)


def _continues(history: Sequence[Entry], earlier: Sequence[Entry]) -> bool:
    return len(history) > len(earlier) and history[: len(earlier)] == earlier


def _add(records: Sequence[Record], holds: Holds, view: View) -> Decision[int]:
    slots = {record.slot for record in records}
    holders = {(slot, holder.part): holder for slot in slots for holder in view.live(slot)}
    put, outranked = [], 0
    for record in records:
        holder = holders.get((record.slot, record.part)) if record.live else None
        if holder is None:
            put.append(record)
        # An expired holder would forget the key, and a doubtful one would invite a release.
        elif not holds(holder, view.now) or (
            record.state is State.SENT and holder.state is not State.SENT
        ):
            put += [holder._replace(live=False), record]
        else:
            put.append(record._replace(live=False))
            outranked += 1
    return Decision(outranked, put)
