"""What an operator can do to a record. None of it sends anything."""

from collections.abc import Callable

from gateway.ledger import evidence, transitions
from gateway.ledger.transitions import MOVES, Event
from gateway.store.interface import Change, Decision, Store, View
from gateway.store.record import Record, State

_RESENT = "resent"


class NoSuchMoveError(Exception):
    """The text tells the operator why not."""


async def resolve(
    store: Store,
    record: Record,
    event: Event,
    note: str,
    *,
    message_id: str | None = None,
    if_state: State | None = None,
) -> Record:
    """`event` is MARKED_SENT or RELEASED. `if_state` guards against a change since a listing."""

    def move(current: Record, now: float) -> Record:
        if transitions.lease_has_lapsed(current, now):
            current = transitions.interrupted(current, now)
        if if_state and current.state is not if_state:
            raise NoSuchMoveError(f"The record is now {current.state}, no longer {if_state}")
        if objection := why_not(current, event):
            raise NoSuchMoveError(objection)
        if event is Event.MARKED_SENT:
            current = current._replace(message_id=message_id)
        return transitions.moved(current, event, now, note)

    return await _update(store, record, move)


async def note_resend(store: Store, record: Record, note: str, *, may_have_gone: bool) -> Record:
    def move(current: Record, now: float) -> Record:
        if may_have_gone:
            current = current._replace(evidence={**(current.evidence or {}), _RESENT: True})
        return transitions.moved(current, Event.RESENT, now, note)

    return await _update(store, record, move)


def would_repeat_a_resend(record: Record, now: float) -> bool:
    """A released record outlives its successor, and only that makes a second resend a replay."""
    if not (record.evidence and record.evidence.get(_RESENT)):
        return False
    held_for = record.window_ends - record.created_at if record.window_ends else record.ttl
    released = next((e.at for e in record.history if e.event == Event.RELEASED), record.created_at)
    return held_for is not None and now >= released + held_for


def why_not(record: Record, event: Event) -> str | None:
    if record.lease is not None:
        return "A try is under way; wait for it to end"
    if (record.state, event) not in MOVES:
        return f"The record is {record.state} already"
    if event is Event.RELEASED and evidence.has_confirmed_items(record):
        return (
            "The provider confirmed some items of this batch, and a retry would send them again."
            " Mark it sent, and send the other items under a new key"
        )
    return None


async def _update(store: Store, record: Record, move: Callable[[Record, float], Record]) -> Record:
    def decide(view: View) -> Decision[Record]:
        current = view.get(record.id)
        if current is None or transitions.has_expired(current, view.now):
            raise NoSuchMoveError("The record is gone: it expired, or was proven not sent")
        after = move(current, view.now)
        return Decision(after, [after])

    return await store.apply(Change([record.slot], decide, [record.id]))
