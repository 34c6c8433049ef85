"""Records as table rows, and the SQL that both stores share.

A field has a column if something searches, sorts or constrains by it. The rest is one JSON text.
"""

from collections.abc import Callable, Sequence
from itertools import starmap
from typing import Any

import orjson

from gateway.message.answer import Answer
from gateway.outcome import Reason
from gateway.store.interface import Search
from gateway.store.record import BatchPlace, Entry, Record, State

# With their PostgreSQL types.
COLUMNS = {
    "id": "text",
    "slot": "bytea",
    "part": "text",
    "team": "text",
    "key": "text",
    "provider": "text",
    "route": "text",
    "fingerprint": "bytea",
    "created_at": "float8",
    "batch_id": "text",
    "search": "text",
    "state": "text",
    "live": "bool",
    "reason": "text",
    "expires_at": "float8",
    "lease_ends": "float8",
    "answer_body": "bytea",
    "details": "text",
}
COLUMN_LIST = ", ".join(COLUMNS)
SELECT = f"SELECT {COLUMN_LIST} FROM idempost_records"
COUNT = "SELECT count(*) FROM idempost_records"

_CHANGING = ("state", "reason", "expires_at", "lease_ends", "answer_body", "details")

# Spelled as in the partial indexes, or neither database would use them.
_UNSETTLED = "(state = 'uncertain' OR state = 'released')"
_LEASED = "lease_ends IS NOT NULL"
BACKLOG = f"""
    SELECT provider, count(*), min(created_at) FROM idempost_records
    WHERE {_UNSETTLED} AND state = 'uncertain' GROUP BY provider ORDER BY provider
"""

_STATES = {state.value: state for state in State}


def on_conflict(*, all_live: bool = False) -> str:
    """A record never comes back to life, and setting `live` rewrites a page of the keys' index."""
    columns = _CHANGING if all_live else ("live", *_CHANGING)
    return "ON CONFLICT (id) DO UPDATE SET " + ", ".join(f"{c} = excluded.{c}" for c in columns)


def to_row(record: Record) -> tuple[Any, ...]:
    answer, batch = record.answer, record.batch
    # A list is half the size of an object, and quicker. `from_row` names its elements.
    details = (
        record.ttl,
        record.window_ends,
        record.lease,
        record.open_tries,
        record.memory,
        answer and (answer.status, answer.headers),
        record.message_id,
        record.to,
        record.subject,
        batch and (batch.position, batch.size),
        record.evidence,
        [*map(tuple, record.history)],
    )
    return (
        record.id,
        record.slot,
        record.part,
        record.team,
        record.key,
        record.provider,
        record.route,
        record.fingerprint,
        record.created_at,
        batch and batch.id,
        "\n".join((record.key, *record.to)).casefold(),
        str(record.state),
        record.live,
        record.reason and str(record.reason),
        record.expires_at,
        record.lease_ends,
        answer and answer.body,
        orjson.dumps(details).decode(),
    )


def from_row(row: Sequence[Any]) -> Record:
    (
        record_id, slot, part, team, key, provider, route, fingerprint, created_at, batch_id,
        _search, state, live, reason, expires_at, lease_ends, answer_body, details,
    ) = row  # fmt: skip
    (
        ttl, window_ends, lease, open_tries, memory, answer, message_id, to, subject, batch,
        evidence, history,
    ) = orjson.loads(details)  # fmt: skip
    return Record(
        record_id,
        slot,
        part,
        team,
        key,
        provider,
        route,
        fingerprint,
        _STATES[state],
        created_at,
        ttl,
        bool(live),
        window_ends,
        expires_at,
        lease,
        lease_ends,
        tuple(open_tries),
        memory,
        reason and Reason(reason),
        answer and Answer(answer[0], tuple(map(tuple, answer[1])), answer_body),
        message_id,
        tuple(to),
        subject,
        batch_id and BatchPlace(batch_id, *batch),
        evidence,
        tuple(starmap(Entry, history)),
    )


def search_sql(
    search: Search, placeholder: Callable[[int], str], now: str, position: str
) -> tuple[str, list[Any]]:
    """`now` is the database's expression for the time, and `position` its text search function."""
    conditions = [f"(expires_at IS NULL OR expires_at > {now})"]
    values: list[Any] = []

    def require(condition: str, *given: Any) -> None:
        if given[0] is not None:
            numbers = range(len(values) + 1, len(values) + 1 + len(given))
            conditions.append(condition.format(*map(placeholder, numbers)))
            values.extend(given)

    if search.reason or search.state in (State.UNCERTAIN, State.RELEASED):
        conditions.append(_UNSETTLED)
    elif search.state is State.IN_FLIGHT:
        conditions.append(f"id IN (SELECT id FROM idempost_records WHERE {_LEASED})")
    require("state = {}", search.state and search.state.value)
    require("reason = {}", search.reason and search.reason.value)
    require("team = {}", search.team)
    require("provider = {}", search.provider)
    require("batch_id = {}", search.batch)
    require("created_at >= {}", search.since)
    require("created_at <= {}", search.until)
    require(f"{position}(search, {{}}) > 0", search.text and search.text.casefold())
    beyond, order = (">", "ASC") if search.oldest_first else ("<", "DESC")
    if search.after:
        require(f"(created_at, id) {beyond} ({{}}, {{}})", *search.after)
    ending = f"ORDER BY created_at {order}, id {order} LIMIT {search.limit:d}"
    return f"{SELECT} WHERE {' AND '.join(conditions)} {ending}", values
