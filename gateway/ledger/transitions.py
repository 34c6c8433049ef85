"""Every way in which a record can change, from its creation on. No I/O: the time is passed in.

Two rules shape the table. A key is freed only by proof that every try sent nothing, by an operator
or by expiry; never by a crash or a lapsed lease, because the provider may have had the message.
And an acceptance counts whenever it comes, because it is a fact.

The outbox adds a third: once anyone may have been told `queued`, which is once a record has left
`in_flight`, it never just disappears. It is sent, or it stays listed.
"""

import hashlib
import random
import time
from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from operator import add
from typing import Any

from gateway.ledger import evidence
from gateway.ledger.send import Item, Resend, Send
from gateway.message.mentions import Person
from gateway.message.summary import Summary
from gateway.outcome import PASSING, Outcome, Reason, Sighting, Status
from gateway.policy import DAY
from gateway.store.record import (
    ERASED,
    Debt,
    Entry,
    Kept,
    Link,
    Means,
    Record,
    Repeats,
    Schedule,
    State,
    slot_of,
)

# The stored lease outlasts its request by this much, which is the time to record the answer.
LEASE_MARGIN = 5.0
UNSETTLED_LIFE = 30 * DAY
# A sender may retry for weeks, so a history keeps only this many of its first and last entries.
HISTORY_HEAD, HISTORY_TAIL = 10, 40
# Stands in `open_tries` for tries that ended in doubt, which nothing can disprove any more.
_LOST = "lost"
LONGEST_PAUSE = 300.0  # Between the outbox's tries of one record.
_FIRST_SEARCH = 1.0
_MOST_ABSENCES = 2  # How often the outbox sends one message again because the log lacks it.
# Ids and tokens must be unique, but are no secrets, so they need not cost a system call each.
_random_bits = random.Random().getrandbits


class Event(StrEnum):
    """What can happen to a record. These are the stored names of a history's entries."""

    CLAIMED = "claimed"
    ACCEPTED = "accepted"
    REFUSED = "refused"
    DOUBTED = "doubted"
    INTERRUPTED = "interrupted"
    RETRIED = "retried"
    RESEND_POLICY = "resend_policy"
    OBSERVED = "observed"
    FOUND = "found"
    MARKED_SENT = "marked_sent"
    RELEASED = "released"
    RESENT = "resent"
    QUEUED = "queued"
    FAILED = "failed"
    DISMISSED = "dismissed"
    SUPERSEDED = "superseded"
    SIMILAR = "similar"
    OWED_AGAIN = "owed_again"
    SEEN = "seen"
    DUPLICATE = "duplicate"
    PARTLY_SEEN = "partly_seen"
    DROPPED = "dropped"
    ABSENT = "absent"
    NOT_SENT = "not_sent"
    REQUEST_DELETED = "request_deleted"
    ERASED = "erased"


# The notes of these are the gateway's own words. Any other's is an operator's or a provider's.
OWN_WORDS = frozenset((
    Event.DOUBTED, Event.QUEUED, Event.FAILED, Event.SUPERSEDED, Event.SIMILAR, Event.SEEN,
    Event.DUPLICATE, Event.ABSENT, Event.NOT_SENT,
))  # fmt: skip
# Any other pair leaves the state as it is. Leaving the table, for a free key, is in `after_try`.
MOVES = {
    (State.IN_FLIGHT, Event.ACCEPTED): State.SENT,
    (State.IN_FLIGHT, Event.SEEN): State.SENT,
    (State.IN_FLIGHT, Event.DOUBTED): State.UNCERTAIN,
    (State.IN_FLIGHT, Event.INTERRUPTED): State.UNCERTAIN,
    (State.IN_FLIGHT, Event.QUEUED): State.QUEUED,
    (State.QUEUED, Event.ACCEPTED): State.SENT,
    (State.QUEUED, Event.SEEN): State.SENT,
    (State.QUEUED, Event.DOUBTED): State.UNCERTAIN,
    (State.QUEUED, Event.INTERRUPTED): State.UNCERTAIN,
    (State.QUEUED, Event.PARTLY_SEEN): State.UNCERTAIN,
    (State.QUEUED, Event.FAILED): State.FAILED,
    (State.QUEUED, Event.DISMISSED): State.RELEASED,
    (State.UNCERTAIN, Event.ACCEPTED): State.SENT,
    (State.UNCERTAIN, Event.SEEN): State.SENT,
    (State.UNCERTAIN, Event.FOUND): State.SENT,
    (State.UNCERTAIN, Event.MARKED_SENT): State.SENT,
    (State.UNCERTAIN, Event.RELEASED): State.RELEASED,
    (State.UNCERTAIN, Event.ABSENT): State.RELEASED,
    (State.UNCERTAIN, Event.QUEUED): State.QUEUED,  # These two need every try disproved.
    (State.UNCERTAIN, Event.FAILED): State.FAILED,
    (State.SENT, Event.RELEASED): State.RELEASED,
    (State.RELEASED, Event.SEEN): State.SENT,
    (State.RELEASED, Event.MARKED_SENT): State.SENT,
    (State.FAILED, Event.SEEN): State.SENT,
    (State.FAILED, Event.MARKED_SENT): State.SENT,
}
# What says which message a record is of, and not what has happened to it.
_INHERITED = (
    *("slot", "alias", "part", "team", "key", "provider", "route", "fingerprint", "fields"),
    *("batch", "request", "request_ends", "ttl", "kept_for", "window_ends"),
    *("to", "subject", "names", "subjects"),
)
_ENDED_BY_REFUSAL = (
    *("lease", "lease_ends", "open_tries", "key_ends", "due_at", "unreported_since", "successor"),
    *("request", "schedule", "earlier", "evidence", "trail", "stamp", "search_at"),
)
_OPEN = (State.IN_FLIGHT, State.QUEUED, State.UNCERTAIN)


class NoSuchMoveError(Exception):
    """An operator asked for what the record does not allow. The text says why."""


def moved(
    record: Record, event: Event, now: float, note: str | None = None, actor: str | None = None
) -> Record:
    """Writes the event into the history, and makes the move that the table has for it."""
    if record.erased:  # Whatever gives a record text also makes an event.
        record, note = _bare(record), note if event in OWN_WORDS else note and ERASED
    history = _noted(record, Entry(now, event, note, actor))
    state = MOVES.get((record.state, event))
    if state is None:
        return record.but(history=history)
    record = _entered(record, state, history, now)
    return _listed_for_longer(record, now) if record.kept_for else record


def _entered(record: Record, state: State, history: tuple[Entry, ...], now: float) -> Record:
    if record.trail:
        is_needed = state is not State.SENT or record.trail.absent_after  # As a witness.
        search_at = now + _FIRST_SEARCH if state is State.UNCERTAIN else None
        record = record.but(trail=record.trail if is_needed else None, search_at=search_at)
    if state is State.SENT:
        if record.state is not State.IN_FLIGHT:
            record = record.but(
                reason=None, due_at=None, debt=None, successor=None, unreported_since=None
            )
        expires_at = _expiry(record, record.ttl, now)
        return record.but(
            state=state, history=history, expires_at=expires_at, request=None, schedule=None
        )
    if state is State.QUEUED:
        assert record.schedule is not None
        expires_at = record.schedule.give_up_at
        return record.but(
            state=state, history=history, expires_at=expires_at, unreported_since=None
        )
    expires_at = _expiry(record, record.ttl and max(record.ttl, UNSETTLED_LIFE), now)
    if state is State.UNCERTAIN:  # It may yet settle by itself, so its alert can wait.
        since = now if record.schedule or record.trail else None
        return record.but(
            state=state, history=history, expires_at=expires_at, unreported_since=since
        )
    return record.but(
        state=state,
        history=history,
        expires_at=expires_at,
        live=False,
        debt=Debt.OWED,
        unreported_since=now,
        due_at=None,
        arrived=record.state is State.SENT,
    )


def _noted(record: Record, entry: Entry) -> tuple[Entry, ...]:
    history = (*record.history, entry)
    if len(history) > HISTORY_HEAD + HISTORY_TAIL:
        return history[:HISTORY_HEAD] + history[-HISTORY_TAIL:]
    return history


def _expiry(record: Record, life: float | None, now: float) -> float | None:
    return life and max(now + life, record.window_ends or 0)


def _listed_for_longer(record: Record, now: float) -> Record:
    """Under `history`, only the key ends when the record would have."""
    ends, listed_until = record.expires_at, now + record.kept_for
    if ends is None or ends >= listed_until or record.state is State.QUEUED:
        return record.but(key_ends=None)
    return record.but(key_ends=ends, expires_at=listed_until)


# Time.


def holds_key(record: Record, now: float, *, for_its_copy: bool = False) -> bool:
    """Whether a live record still has its key. Time frees one without waiting for the sweeper."""
    if record.window_ends is not None and now >= record.window_ends and not for_its_copy:
        return record.state is State.QUEUED
    if record.key_ends is not None and now >= record.key_ends:
        return record.lease is not None
    return not has_expired(record, now)


def is_gone(record: Record, now: float) -> bool:
    """Whether it is as good as deleted, so that nothing can happen to it any more."""
    return record.state is State.NOT_SENT or has_expired(record, now)


def has_expired(record: Record, now: float) -> bool:
    return is_out_of_time(record, now) and record.state is not State.QUEUED


def is_out_of_time(record: Record, now: float) -> bool:
    """Whether it is time for it to go or, if it is queued, to fail."""
    return record.expires_at is not None and now >= record.expires_at and record.lease is None


def lease_has_lapsed(record: Record, now: float) -> bool:
    return record.lease_ends is not None and now >= record.lease_ends


def interrupted(record: Record, now: float) -> Record:
    """Ends the lease of an owner that is gone or stalled. Its try stays open: it may yet report."""
    reason = Reason.INTERRUPTED if (record.state, Event.INTERRUPTED) in MOVES else record.reason
    record = record.but(lease=None, lease_ends=None, reason=reason)
    record = _try_ended(record, now)
    return rescheduled(moved(record, Event.INTERRUPTED, now), now)


def prolonged(record: Record, now: float) -> Record:
    """Restarts the life of a sent record, whose sender is still retrying for somebody else."""
    return _listed_for_longer(record.but(expires_at=_expiry(record, record.ttl, now)), now)


def without_request(record: Record, now: float) -> Record:
    """Deletes a kept request whose time is up."""
    return moved(record.but(request=None), Event.REQUEST_DELETED, now)


def reported(record: Record) -> Record:
    return record.but(unreported_since=None)


def deferred(record: Record, alert_after: float) -> Record | None:
    """Puts off the alert for a doubt that absence may yet settle. None if its time has come."""
    trail = record.trail
    if not (trail and record.unreported_since and may_be_absent(record)):
        return None
    since = trail.ended + 2 * trail.absent_after - alert_after
    return record.but(unreported_since=since) if since > record.unreported_since else None


def set_aside(record: Record) -> Record:
    """Makes way for another record of the key. This one stays listed."""
    return record.but(live=False)


def restored(record: Record) -> Record:
    """Gives a record that was set aside its key again."""
    return record.but(live=True)


# Tries.


def new_id() -> str:
    """Ordered by time, so that the index of ids only grows at its end."""
    return f"{time.time_ns() // 1000:013x}{_random_bits(48):012x}"


def new_token() -> str:
    return f"{_random_bits(64):016x}"


def claimed(send: Send[Any], item: Item, slot: bytes, token: str, now: float) -> Record:
    """A new record, leased for its first try. `slot` is that of its team and key."""
    assert item.key is not None
    policy, team, own = send.policy, send.whose.team, send.whose.own
    alias = None if own == team else slot_of(own, item.key)
    if send.resend:  # The sender's retry must find it as it would have found the earlier one.
        alias = next(
            (other for other in reversed(send.resend.record.slots) if other != slot), alias
        )
    shown = policy.evidence != "none"
    summary = item.summary if shown else Summary()
    schedule = None
    if policy.outbox and item.request and item.request.credential:
        give_up_at = now + policy.give_up_after
        schedule = Schedule(give_up_at, not send.resend, traceparent=item.traceparent)
    return Record(
        new_id(),
        slot,
        item.part,
        team,
        item.key,
        send.provider,
        send.route,
        item.fingerprint,
        State.IN_FLIGHT,
        created_at=now,
        alias=alias,
        lease_ends=now + policy.timeout + LEASE_MARGIN,
        stamp=item.stamp,
        batch=item.place,
        request=item.request,
        ttl=policy.ttl,
        to=summary.to,
        subject=summary.subject,
        history=(Entry(now, Event.CLAIMED),),
        window_ends=now + policy.content_window if item.keyed_by_content else None,
        lease=token,
        open_tries=(token,),
        memory=item.memory,
        fields=item.fields if shown else None,
        schedule=schedule,
        trail=item.trail and item.trail._replace(since=now),
        names=summary.names,
        subjects=summary.subjects,
        request_ends=policy.keep_requests and now + policy.keep_requests,
        kept_for=policy.history,
    )


def linked(record: Record, earlier: tuple[Link, ...]) -> Record:
    """Tells a new record which earlier ones it follows."""
    return record.but(earlier=earlier)


def leased(
    record: Record, token: str, now: float, timeout: float, why: Event | None = None
) -> Record:
    """Leases a record for another try, and notes why that is allowed. A look-up needs no reason."""
    record = record.but(
        lease=token,
        lease_ends=now + timeout + LEASE_MARGIN,
        open_tries=(*record.open_tries, token),
        due_at=None,
    )
    return moved(record, why, now) if why else record


def dequeued(record: Record, item: Item, token: str, now: float, timeout: float) -> Record:
    """Leases a queued record. Nothing has gone yet, so the provider's memory begins now."""
    assert record.schedule is not None
    record = record.but(memory=item.memory, schedule=record.schedule._replace(fresh_at=now))
    record = record.but(trail=item.trail and item.trail._replace(since=now), stamp=item.stamp)
    return leased(record, token, now, timeout)


def stamped_again(record: Record, item: Item) -> Record:
    """Notes how a further try of an unsettled record is stamped, if it is."""
    old, new = record.trail, item.trail
    if new is None or record.erased:  # A trail's scope may be named by the address.
        return record.but(trail=old and old._replace(provable=False))
    if old and (old.place, record.stamp) == (new.place, item.stamp):
        return record.but(trail=old._replace(provable=old.provable and new.provable))
    # No one search could now find every try.
    trail = new._replace(since=record.created_at, provable=False)
    return record.but(trail=trail, stamp=item.stamp)


def counting_resends(record: Record, more: int) -> Record:
    """Counts a try that the outbox forwards in spite of a doubt, or takes back one that failed."""
    schedule = record.schedule
    return record.but(schedule=schedule and schedule._replace(resends=schedule.resends + more))


def after_try(record: Record, token: str, outcome: Outcome, now: float) -> Record | None:
    """Writes down what a try proved. None means that the record goes, and its key is free."""
    if token not in record.open_tries:  # A write is repeated when its commit is unsure.
        return record
    if outcome.status is Status.SENT:
        # A record that was seen at the provider meanwhile has no answer yet.
        if (record.state, Event.ACCEPTED) in MOVES or (
            record.state is State.SENT and not record.answer
        ):
            message_id = outcome.message_id or record.message_id
            record = _closed(
                record,
                token,
                answer=outcome.answer,
                message_id=message_id,
                last_error=outcome.error,
            )
        else:
            record = _closed(record, token)
        return moved(record, Event.ACCEPTED, now)
    record = _try_ended(_closed(record, token), now)
    is_partly_seen = record.state is State.IN_FLIGHT and evidence.SEEN in (record.evidence or ())
    if outcome.status is Status.NOT_SENT and is_partly_seen:
        outcome = replace(outcome, status=Status.UNCERTAIN, reason=Reason.PROVIDER_ERROR)
    if outcome.status is Status.NOT_SENT:
        if _all_refused(record):
            return _unsent(record, outcome, now)
        if record.state is not State.SENT:  # There it would mean that some items were refused.
            record = record.but(last_error=outcome.error)
        return rescheduled(moved(record, Event.REFUSED, now), now, outcome.retry_after)
    record = record.but(
        open_tries=tuple(dict.fromkeys((_LOST, *record.open_tries))),
        evidence=evidence.added(record.evidence, outcome),
        last_error=record.last_error if record.state is State.SENT else None,
    )
    untold = record.state is State.QUEUED or record.reason in (None, Reason.INTERRUPTED)
    if untold and record.state is not State.SENT:
        record = record.but(reason=outcome.reason)
    return rescheduled(moved(record, Event.DOUBTED, now, outcome.reason), now, outcome.retry_after)


def after_look_up(record: Record, token: str, found: str | None, now: float) -> Record | None:
    """Ends a lease under which nothing was forwarded. `found` is the provider's id for a hit."""
    if token not in record.open_tries:
        return record
    record = _closed(record, token)
    if found is None:
        nothing = Outcome(Status.NOT_SENT, error=record.last_error)
        return _unsent(record, nothing, now) if _all_refused(record) else rescheduled(record, now)
    if (record.state, Event.FOUND) in MOVES:
        record = record.but(message_id=found, last_error=None, settled_by=Means.LOOK_UP)
    return moved(record, Event.FOUND, now)


def not_sent(record: Record, outcome: Outcome, now: float) -> Record | None:
    """What `history` lists in the place of a record that goes. It has no key and owes nothing."""
    if not record.kept_for:
        return None
    reason = outcome.reason or Reason.INTERRUPTED
    record = record.but(
        **{name: Record._field_defaults[name] for name in _ENDED_BY_REFUSAL},
        state=State.NOT_SENT,
        live=False,
        reason=reason,
        last_error=outcome.error,
        expires_at=now + record.kept_for,
    )
    return moved(record, Event.NOT_SENT, now, reason)


def repeated(record: Record, more: Repeats) -> Record:
    return record.but(repeats=Repeats(*map(add, record.repeats or Repeats(), more)))


def settled_by(record: Record, means: Means | None) -> Record:
    return record.but(settled_by=means)


def seen(record: Record, outcome: Outcome, now: float, how: str, *, borrowed: bool) -> Record:
    """Settles a record whose message the provider has turned out to have."""
    record = record.but(answer=outcome.answer, message_id=outcome.message_id)
    return moved(record.but(last_error=outcome.error, borrowed=borrowed), Event.SEEN, now, how)


def sent_twice(record: Record, now: float, how: str) -> Record:
    """Notes that a record's own try arrived, after an earlier record's had settled it."""
    return moved(record.but(borrowed=False), Event.DUPLICATE, now, how)


def arrived_too(record: Record, event: Event, now: float, how: str) -> Record:
    """Notes that a record's message arrived, where a later record answers for it."""
    return record.but(arrived=True, history=_noted(record, Entry(now, event, how)))


def inheriting(record: Record, request: Kept | None) -> Record:
    """Gives a new record the request of one that it may take over from, unless it has its own."""
    return record if record.request else record.but(request=request)


def takes_request(record: Record) -> bool:
    """Whether it has no request, and not because one was deleted for good."""
    if record.request or record.erased:
        return False
    return all(entry.event != Event.REQUEST_DELETED for entry in record.history)


def keeping(record: Record, request: Kept | None) -> Record:
    """Gives a record its request, if it has none and may yet have to be sent again."""
    wanted = takes_request(record) and record.state in (State.UNCERTAIN, State.RELEASED)
    wanted = wanted and record.debt in (None, Debt.OWED)
    return record.but(request=request) if wanted and request else record


def _closed(record: Record, token: str, **changes: Any) -> Record:
    """Takes a try off the open ones, and makes any other changes in the same copy."""
    others = tuple(filter(token.__ne__, record.open_tries))
    # A record in flight is never without a lease, even if its owner's try ends before another's.
    if others in ((), (_LOST,)) or (record.lease == token and record.state is not State.IN_FLIGHT):
        changes["lease"] = changes["lease_ends"] = None
    return record.but(open_tries=others, **changes)


def _try_ended(record: Record, now: float) -> Record:
    if record.trail is None:
        return record
    search_at = now + _FIRST_SEARCH if record.state is State.UNCERTAIN else None
    trail = record.trail._replace(ended=now, searches=0, finding=None)
    return record.but(trail=trail, search_at=search_at)


def _all_refused(record: Record) -> bool:
    return not record.open_tries and record.state in _OPEN


# The provider's word. sightings.py decides when these apply.


def partly_seen(record: Record, sightings: Sequence[Sighting], now: float) -> Record:
    """Notes that the provider has some of a record's messages. No refusal can disprove that."""
    if (more := evidence.with_sightings(record, sightings)) == record.evidence:
        return record
    is_first = evidence.SEEN not in (record.evidence or ())
    record = record.but(evidence=more, open_tries=tuple(dict.fromkeys((_LOST, *record.open_tries))))
    return moved(record, Event.PARTLY_SEEN, now) if is_first else record


def unnoted_drops(record: Record, reasons: Sequence[str]) -> list[str]:
    """Those of the provider's reasons that the history lacks, and has room for."""
    if record.erased:
        return []
    noted = {entry.note for entry in record.history if entry.event == Event.DROPPED}
    new = [reason for reason in dict.fromkeys(reasons) if reason not in noted]
    return new[: max(HISTORY_HEAD - len(noted), 0)]


def dropped(record: Record, reason: str, now: float) -> Record:
    return moved(record, Event.DROPPED, now, reason)


def searched(record: Record, finding: str, now: float, longest_pause: float) -> Record:
    """Sets the time of the next look-up: after pauses that double."""
    if (trail := record.trail) is None:
        return record.but(search_at=None)
    pause = min(_FIRST_SEARCH * 2 ** min(trail.searches + 1, 16), longest_pause)
    trail = trail._replace(searches=trail.searches + 1, finding=finding)
    return record.but(trail=trail, search_at=now + pause)


def may_be_absent(record: Record) -> bool:
    """Whether a search that misses it could, with a witness, show that it was not sent."""
    idle = record.state is State.UNCERTAIN and record.lease is None
    return bool(idle and record.trail and record.trail.provable) and not (
        evidence.bars_resending(record)
    )


def absent(record: Record, witness: str, now: float) -> Record:
    note = f"The provider's log has the later record {witness}, and not this one"
    return moved(record.but(settled_by=Means.ABSENCE), Event.ABSENT, now, note)


def queued_again(record: Record, now: float) -> Record | None:
    """The outbox's new record for an absent message, or None if it may not send that again.

    It has a stamp of its own, so that a late sighting of the first shows as a duplicate.
    """
    schedule = record.schedule
    if not (schedule and record.request and record.live) or record.successor:
        return None
    if schedule.absences >= _MOST_ABSENCES or now >= schedule.give_up_at:
        return None
    same: dict[str, Any] = {name: getattr(record, name) for name in _INHERITED}
    return Record(
        **same,
        id=new_id(),
        state=State.QUEUED,
        created_at=now,
        reason=Reason.ABSENT,
        expires_at=schedule.give_up_at,
        due_at=now,
        schedule=Schedule(
            schedule.give_up_at,
            resends=schedule.resends,
            absences=schedule.absences + 1,
            traceparent=schedule.traceparent,
        ),
        earlier=(Link(record.id, record.slot.hex(), True),),
        history=(Entry(now, Event.QUEUED, Reason.ABSENT),),
    )


# The outbox.


def _unsent(record: Record, outcome: Outcome, now: float) -> Record | None:
    """Ends a record of which every try is disproved: it is deleted, queued or failed."""
    if (schedule := record.schedule) is None:
        return None
    if record.state is State.IN_FLIGHT and not (schedule.queues and outcome.reason in PASSING):
        return None
    if outcome.reason is Reason.REFUSED:
        record = record.but(evidence=evidence.with_refusal(record.evidence, outcome))
        return failed(record, Reason.REFUSED, outcome.error, now)
    reason = outcome.reason or (record.reason if record.state is State.QUEUED else Reason.TRY_LATER)
    record = moved(record.but(reason=reason, last_error=outcome.error), Event.QUEUED, now, reason)
    return rescheduled(record, now, outcome.retry_after)


def failed(record: Record, reason: Reason, error: str | None, now: float) -> Record:
    """Gives up on a record that is known not to have been sent. Its message is then owed."""
    record = record.but(reason=reason, last_error=error or record.last_error)
    return moved(record, Event.FAILED, now, reason)


def unscheduled(record: Record) -> Record:
    """Leaves a record in doubt to evidence or an operator, since no further try is allowed."""
    return record.but(due_at=None)


def rescheduled(record: Record, now: float, retry_after: float = 0) -> Record:
    """Sets the time of the outbox's next try: after 1 s, doubling, give or take a fifth."""
    schedule = record.schedule
    if schedule is None or record.lease or record.state not in (State.QUEUED, State.UNCERTAIN):
        return record
    jitter = 0.8 + 0.4 * (now * 1000 % 1)  # The same for all items of a batch.
    pause = min(2 ** min(schedule.tries, 16) * jitter, LONGEST_PAUSE)
    schedule = schedule._replace(
        tries=schedule.tries + 1, tried_at=now, not_before=now + retry_after
    )
    return record.but(schedule=schedule, due_at=now + max(pause, retry_after))


# Debts. succession.py decides when these apply.


def superseded(record: Record, later: Record, now: float, request_handed_on: bool) -> Record:
    request = None if request_handed_on else record.request
    record = record.but(
        debt=Debt.SUPERSEDED, successor=later.id, request=request, unreported_since=None
    )
    return moved(record, Event.SUPERSEDED, now, later.id)


def resembled(record: Record, later: Record, now: float) -> Record:
    """Names a later record of the same content, which may or may not be the same email."""
    return moved(record.but(successor=later.id), Event.SIMILAR, now, later.id)


def left_behind(record: Record, request: Kept | None, now: float) -> Record:
    """Undoes what a later record did to this one, since it turned out not to have been sent."""
    if record.debt is not Debt.SUPERSEDED:
        return record.but(successor=None)
    record = record.but(
        debt=Debt.OWED, successor=None, request=record.request or request, unreported_since=now
    )
    return moved(record, Event.OWED_AGAIN, now)


# Operators.


def objection(record: Record, event: Event) -> str | None:
    """Why an operator may not make this move now, if there is a reason."""
    if record.lease is not None:
        return "A try is under way; wait for it to end"
    if record.state is State.NOT_SENT:
        return "It was not sent and its sender was told so. It holds no key, and nothing is owed"
    if record.debt is not None and event is not Event.RELEASED:
        if record.debt is Debt.SUPERSEDED:
            return f"The record {record.successor} has taken over from it"
        return "It has been dismissed" if record.debt is Debt.DISMISSED else None
    if (record.state, event) not in MOVES:
        if event is Event.DISMISSED:
            return f"The record is {record.state}; only an owed or a queued one can be dismissed"
        if record.state is State.QUEUED:
            return "The record is queued, and the gateway will send it; dismiss it to stop that"
        return f"The record is {record.state} already"
    if event is Event.RELEASED and evidence.has_confirmed_items(record):
        return (
            "The provider confirmed some items of this batch, and a retry would send them again."
            " Mark it sent, and send the other items under a new key"
        )
    return None


def resolved(
    record: Record,
    event: Event,
    now: float,
    note: str,
    actor: str | None = None,
    message_id: str | None = None,
) -> Record:
    """An operator's word: MARKED_SENT, RELEASED or DISMISSED. Raises NoSuchMoveError."""
    if why_not := objection(record, event):
        raise NoSuchMoveError(why_not)
    if record.state is State.UNCERTAIN:
        record = settled_by(record, Means.OPERATOR)
    record = moved(record, event, now, note, actor)
    if event is Event.DISMISSED:
        return record.but(debt=Debt.DISMISSED, request=None, unreported_since=None)
    if event is Event.MARKED_SENT:
        return record.but(message_id=None if record.erased else message_id, last_error=None)
    return record


def resend_objection(record: Record, *, force: bool = False) -> str | None:
    """Why this record's message must not be sent again, if there is a reason."""
    if record.debt is None:
        return "Only a released record, or a failed one, can be resent"
    if record.debt is Debt.SUPERSEDED:
        return f"It was resent before, or its sender tried again: see the record {record.successor}"
    if record.debt is Debt.DISMISSED:
        return "It has been dismissed"
    if record.successor and not force:
        return (
            f"The later record {record.successor} has the same content. If that is another email,"
            " resend this one with force"
        )
    if record.debt is Debt.UNKNOWN and evidence.RESENT in (record.evidence or ()):
        return "It was resent before, and its key may have expired since, so it could go twice"
    return None


def resend_begun(record: Record, resend: Resend, now: float) -> Record:
    return moved(record, Event.RESENT, now, resend.note or None, resend.by)


def resend_ended(
    record: Record, resend: Resend, status: Status, outcome: Outcome | None, now: float
) -> Record:
    """Replaces the history's entry for a resend with one that says how it went."""
    begun = (Event.RESENT, resend.note or None, resend.by)
    record = record.but(history=tuple(entry for entry in record.history if entry[1:] != begun))
    if outcome and status is Status.NOT_SENT:
        refusal = evidence.with_refusal(record.evidence, outcome)
        record = record.but(evidence=refusal, last_error=outcome.error)
    elif record.debt is Debt.SUPERSEDED:
        record = record.but(evidence={**(record.evidence or {}), evidence.RESENT: True})
    note = f"{resend.note} (outcome: {status})".strip()
    return moved(record, Event.RESENT, now, note, resend.by)


# Erasure. erasure.py decides when these apply.


def erased(
    record: Record, person: Person, recipients: Sequence[str], now: float, actor: str
) -> Record:
    """Takes all text from a record but its other recipients. Its slot goes on holding the key."""

    def names_them(name: str) -> bool:
        is_theirs = any(map(person.has, recipients))
        return person.is_part_of(name) if is_theirs else person.is_in_name(name, recipients)

    trail, foreign = record.trail, (record.foreign or {}).items()
    if trail and any(map(names_them, trail.scope.values())):
        trail = None
    record = record.but(
        erased=True,
        to=tuple([address for address in record.to if not person.has(address)]),
        key=ERASED if names_them(record.key) else record.key,
        team=ERASED if names_them(record.team) else record.team,
        route=_erased_route(record, record.route) if names_them(record.route) else record.route,
        history=tuple(
            entry._replace(note=ERASED) if entry.note and entry.event not in OWN_WORDS else entry
            for entry in record.history
        ),
        # A search may need the recipient, so one that misses it now proves nothing.
        trail=trail and trail._replace(provable=False),
        search_at=record.search_at if trail else None,
        schedule=None,
        due_at=None,
        foreign={name: value for name, value in foreign if not person.is_in(str(value))} or None,
    )
    return moved(record, Event.ERASED, now, actor=actor)


def redacted(record: Record, person: Person, exhibits: Sequence[str]) -> Record:
    """Takes from somebody else's record the notes, and these exhibits, that name a person."""
    kept = {
        name: member for name, member in (record.evidence or {}).items() if name not in exhibits
    }
    history = [e._replace(note=ERASED) if person.is_in(e.note) else e for e in record.history]
    # The error is the start of an answer, and may be cut in the middle of the address.
    error = record.last_error
    error = error and (ERASED if exhibits or person.is_in(error) else error)
    return record.but(evidence=kept or None, history=tuple(history), last_error=error)


def is_withheld(record: Record) -> bool:
    """Whether it was dismissed, and all whom it was for have been erased.

    It then holds its key without being live, or a retry would send it and store them again.
    """
    return record.erased and record.debt is Debt.DISMISSED and not record.to


def is_on_route(record: Record, route: str) -> bool:
    return record.route == route or (record.erased and record.route == _erased_route(record, route))


def _erased_route(record: Record, route: str) -> str:
    """Stands for a route that has an address in it, and still tells a retry from a conflict."""
    return f"/erased/{hashlib.sha256(ascii((record.id, route)).encode()).hexdigest()[:16]}"


def _bare(record: Record) -> Record:
    return record.but(
        **dict.fromkeys(("subject", "fields", "request", "answer", "message_id")),
        names=(),
        subjects=(),
        evidence=evidence.without_answers(record.evidence),
        last_error=record.last_error and ERASED,  # On a sent record, it says that some was refused.
    )
