"""Every way in which a record can change. Pure: the time is passed in.

Two rules shape the table. A key is freed only by proof that every try sent nothing, by an operator
or by expiry; never by a crash or a lapsed lease, because the provider may have had the message.
And an acceptance counts whenever it comes, because it is a fact.
"""

from enum import StrEnum

from gateway.ledger import evidence
from gateway.outcome import Fate, Outcome, Reason
from gateway.policy import DAY
from gateway.store.record import Entry, Record, State

# The stored lease outlasts its request by this much, which is the time to record the answer.
LEASE_MARGIN = 5.0
UNSETTLED_LIFE = 30 * DAY
# Stands in `open_tries` for tries that ended unknown, which nothing can prove any more.
_LOST = "lost"
_HISTORY_HEAD, _HISTORY_TAIL = 10, 40


class Event(StrEnum):
    """The stored names of a history's entries."""

    CLAIMED = "claimed"
    ACCEPTED = "accepted"
    REFUSED = "refused"
    DOUBTED = "doubted"
    INTERRUPTED = "interrupted"
    RETRIED = "retried"
    RESEND_POLICY = "resend_policy"
    FOUND = "found"
    MARKED_SENT = "marked_sent"
    RELEASED = "released"
    RESENT = "resent"


# Any other pair leaves the state as it is. Leaving the table, for a free key, is in `after_try`.
MOVES = {
    (State.IN_FLIGHT, Event.ACCEPTED): State.SENT,
    (State.IN_FLIGHT, Event.DOUBTED): State.UNCERTAIN,
    (State.IN_FLIGHT, Event.INTERRUPTED): State.UNCERTAIN,
    (State.UNCERTAIN, Event.ACCEPTED): State.SENT,
    (State.UNCERTAIN, Event.FOUND): State.SENT,
    (State.UNCERTAIN, Event.MARKED_SENT): State.SENT,
    (State.UNCERTAIN, Event.RELEASED): State.RELEASED,
    (State.SENT, Event.RELEASED): State.RELEASED,
}


def holds_key(record: Record, now: float) -> bool:
    """For a live record. Time frees a key whether or not the sweeper has been by."""
    if record.window_ends is not None and now >= record.window_ends:
        return False
    return not has_expired(record, now)


def has_expired(record: Record, now: float) -> bool:
    return record.expires_at is not None and now >= record.expires_at and record.lease is None


def lease_has_lapsed(record: Record, now: float) -> bool:
    return record.lease_ends is not None and now >= record.lease_ends


def leased(record: Record, token: str, lease_ends: float) -> Record:
    """An uncertain record that a retry sets out to settle."""
    tries = (*record.open_tries, token)
    return record._replace(lease=token, lease_ends=lease_ends, open_tries=tries)


def interrupted(record: Record, now: float) -> Record:
    """Its owner is gone or stalled. The try stays open: the owner may yet report."""
    reason = Reason.INTERRUPTED if record.state is State.IN_FLIGHT else record.reason
    record = record._replace(lease=None, lease_ends=None, reason=reason)
    return moved(record, Event.INTERRUPTED, now)


def after_try(record: Record, token: str, outcome: Outcome, now: float) -> Record | None:
    """None frees the key."""
    closed = _closed(record, token)
    if closed is None:
        return record
    if outcome.fate is Fate.ACCEPTED:
        if (record.state, Event.ACCEPTED) in MOVES:
            closed = closed._replace(answer=outcome.answer, message_id=outcome.message_id)
        return moved(closed, Event.ACCEPTED, now)
    if outcome.fate is Fate.NOT_SENT:
        return None if _all_refused(closed) else moved(closed, Event.REFUSED, now)
    closed = closed._replace(
        open_tries=tuple(dict.fromkeys((_LOST, *closed.open_tries))),
        evidence=evidence.added(record.evidence, outcome),
    )
    if record.state is not State.SENT and record.reason in (None, Reason.INTERRUPTED):
        closed = closed._replace(reason=outcome.reason)
    return moved(closed, Event.DOUBTED, now, outcome.reason)


def after_look_up(record: Record, token: str, found: str | None, now: float) -> Record | None:
    """Ends a lease under which nothing was forwarded. `found` is the provider's id for a hit."""
    closed = _closed(record, token)
    if closed is None:
        return record
    if found is None:
        return None if _all_refused(closed) else closed
    if (record.state, Event.FOUND) in MOVES:
        closed = closed._replace(message_id=found)
    return moved(closed, Event.FOUND, now)


def moved(record: Record, event: Event, now: float, note: str | None = None) -> Record:
    """Writes the event into the history, and makes the move that the table has for it."""
    history = (*record.history, Entry(now, event, note))
    if len(history) > _HISTORY_HEAD + _HISTORY_TAIL:  # A sender may retry for weeks.
        history = history[:_HISTORY_HEAD] + history[-_HISTORY_TAIL:]
    state = MOVES.get((record.state, event))
    if state is None:
        return record._replace(history=history)
    return record._replace(
        state=state,
        history=history,
        live=record.live and state is not State.RELEASED,
        reason=None if state is State.SENT else record.reason,
        expires_at=_expiry(record, state, now),
    )


def _closed(record: Record, token: str) -> Record | None:
    """None if the try has been closed before: a write may be repeated when its commit is unsure."""
    if token not in record.open_tries:
        return None
    others = tuple(other for other in record.open_tries if other != token)
    if record.lease == token:
        return record._replace(open_tries=others, lease=None, lease_ends=None)
    return record._replace(open_tries=others)


def _all_refused(record: Record) -> bool:
    return not record.open_tries and record.state in (State.IN_FLIGHT, State.UNCERTAIN)


def _expiry(record: Record, state: State, now: float) -> float | None:
    if record.ttl is None:
        return None
    life = record.ttl if state is State.SENT else max(record.ttl, UNSETTLED_LIFE)
    return max(now + life, record.window_ends or 0)
