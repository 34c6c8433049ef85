"""Records as table rows, and the SQL that both stores share.

A field has a column if something searches, sorts or constrains by it. The rest is one JSON
object, `details`. A later release may add members to it, and this one writes them back untouched.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from operator import attrgetter, itemgetter
from typing import Any

import orjson

from gateway.message.answer import Answer
from gateway.outcome import Reason
from gateway.store import findable
from gateway.store.record import (
    BatchPlace,
    Debt,
    Entry,
    Kept,
    Link,
    Means,
    Record,
    Repeats,
    Schedule,
    State,
    Trail,
    lane_of,
)

# With their PostgreSQL types.
COLUMNS = {
    "id": "text",
    "slot": "bytea",
    "alias": "bytea",
    "part": "text",
    "team": "text",
    "key": "text",
    "provider": "text",
    "route": "text",
    "fingerprint": "bytea",
    "created_at": "float8",
    "batch_id": "text",
    "search": "text",
    "message_ids": "text",
    "state": "text",
    "live": "bool",
    "reason": "text",
    "expires_at": "float8",
    "leased_until": "float8",
    "due_at": "float8",
    "lane": "text",
    "waiting_bytes": "int8",
    "debt": "text",
    "successor": "text",
    "unreported_since": "float8",
    "answer_body": "bytea",
    "details": "text",
    "request": "bytea",
    "stamp": "text",
    "search_at": "float8",
    "request_due": "float8",
}
COLUMN_LIST = ", ".join(COLUMNS)
# These follow from the others. They are written for queries to use, and never read back.
_DERIVED = ("search", "message_ids", "lane", "waiting_bytes", "request_due")
_READ = [name for name in COLUMNS if name not in _DERIVED]
READ_LIST = ", ".join(_READ)
SELECT = f"SELECT {READ_LIST} FROM idempost_records"
COUNT = "SELECT count(*) FROM idempost_records"

_CHANGING = (
    "state", "reason", "expires_at", "leased_until", "due_at", "lane", "waiting_bytes", "debt",
    "successor", "unreported_since", "answer_body", "details", "request", "stamp", "search_at",
    "message_ids", "request_due",
)  # fmt: skip
_SELDOM_CHANGING = ("live", "team", "route", "key", "search")
_in_seldom_changing = attrgetter(
    "live", "team", "route", "key", "to", "subject", "names", "subjects"
)

# Spelled as in the partial indexes, or neither database would use them.
UNSETTLED = "state <> 'sent' AND state <> 'in_flight' AND state <> 'not_sent'"
OWED = "debt = 'owed'"
SET_ASIDE = f"NOT live AND {UNSETTLED}"
BACKLOG = f"""
    SELECT CASE WHEN {OWED} THEN debt ELSE state END AS kind, provider, count(*), min(created_at)
    FROM idempost_records WHERE {UNSETTLED} AND (debt IS NULL OR {OWED})
    GROUP BY 1, 2 ORDER BY 1, 2
"""
WAITING_BYTES = (
    "SELECT coalesce(sum(waiting_bytes), 0) FROM idempost_records WHERE lane IS NOT NULL"
)
# One seek for each lane, however many records wait in it.
LANES = """
    WITH RECURSIVE lanes (name) AS (
        SELECT min(lane) FROM idempost_records WHERE lane IS NOT NULL
        UNION ALL
        SELECT (SELECT min(lane) FROM idempost_records WHERE lane > name) FROM lanes
        WHERE name IS NOT NULL
    )
    SELECT name, (SELECT min(due_at) FROM idempost_records WHERE lane = name) AS due_at
    FROM lanes WHERE name IS NOT NULL
"""
# Those whose end somebody must hear of. The others are deleted without a decision.
_NOTABLE = f"(state = 'uncertain' OR state = 'queued' OR coalesce({OWED}, false))"

# The members of the details that are written only if they are set. Most records have few of them.
_in_optional: Callable[[Sequence[Any]], Any] = itemgetter(
    slice(Record._fields.index("revision"), Record._fields.index("foreign"))
)
_OPTIONAL = _in_optional(Record._fields)
_UNSET = [Record._field_defaults[name] for name in _OPTIONAL]
_PLACES = {name: place for place, name in enumerate(_OPTIONAL)}
_STATES = {state.value: state for state in State}
_REASONS = {reason.value: reason for reason in Reason}
_MEANS = {means.value: means for means in Means}
# How to read those that are more than plain JSON.
_READERS: dict[str, Callable[[Any], Any]] = {
    "open_tries": tuple,
    "schedule": lambda members: Schedule(**_known(Schedule, members)),
    "earlier": lambda links: tuple([Link(**_known(Link, link)) for link in links]),
    "trail": lambda members: Trail(**_known(Trail, members)),
    "settled_by": _MEANS.get,
    "names": lambda pairs: tuple(map(tuple, pairs)),
    "subjects": lambda pairs: tuple(map(tuple, pairs)),
    "repeats": lambda counts: Repeats(*counts[:3]),
}
# Format 1 wrote the details as a list, in this order.
_FORMAT_1_DETAILS = (
    "ttl", "window_ends", "lease", "open_tries", "memory", "answer", "message_id", "to", "subject",
    "batch", "evidence", "history",
)  # fmt: skip
DAMAGED = "damaged"
BEYOND_IDS = "~"


def on_conflict(*, whole: bool = True) -> str:
    """The upsert's ending. Setting an indexed column rewrites a page, even with the same value."""
    columns = (*_CHANGING, *_SELDOM_CHANGING) if whole else _CHANGING
    return "ON CONFLICT (id) DO UPDATE SET " + ", ".join(f"{c} = excluded.{c}" for c in columns)


def needs_whole_row(before: Record, after: Record) -> bool:
    return _in_seldom_changing(before) != _in_seldom_changing(after)


def to_row(record: Record) -> tuple[Any, ...]:
    answer, batch, request = record.answer, record.batch, record.request
    optional = _in_optional(record)
    details = dict(compress(zip(_OPTIONAL, optional, strict=True), optional))
    details["ttl"], details["to"], details["subject"] = record.ttl, record.to, record.subject
    history = details["history"] = []
    for line in record.history:
        history.append(line[:2] if line[2] is line[3] is None else line[:])
    if answer:  # Its body has a column, as have a batch's id and a request's bytes.
        details["answer"] = answer.status, answer.headers
    if batch:
        details["batch"] = batch[1:]
    if request:
        details["request"] = request
    if record.foreign:
        details = record.foreign | details
    return (
        record.id,
        record.slot,
        record.alias,
        record.part,
        record.team,
        record.key,
        record.provider,
        record.route,
        record.fingerprint,
        record.created_at,
        batch and batch.id,
        findable.text_of(record),
        findable.message_ids_of(record),
        str(record.state),
        record.live,
        record.reason and str(record.reason),
        record.expires_at,
        record.lease_ends,
        record.due_at,
        None if record.due_at is None else lane_of(record.provider, record.team),
        request.size if request and record.due_at is not None else None,
        record.debt and str(record.debt),
        record.successor,
        record.unreported_since,
        answer and answer.body,
        orjson.dumps(details, _as_json).decode(),
        request and request.inline,
        record.stamp,
        record.search_at,
        record.request_ends and record.request_due,
    )


def _as_json(part: Kept | Schedule | Link | Trail | Repeats) -> Any:
    """How these parts of a record are written into its details."""
    if isinstance(part, Repeats):
        return part[:]
    members = part._asdict()
    members.pop("inline", None)
    return members


def _known(kind: type[Kept | Schedule | Link | Trail], members: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in members.items() if name in kind._fields}


def from_rows(found: Iterable[Sequence[Any]], on_damage: Callable[[str], Any]) -> list[Record]:
    """A row whose details cannot be read still gives a record, which goes on holding its key."""
    records = []
    for row in found:
        try:
            records.append(_from_row(row))
        except (ValueError, TypeError, LookupError, AttributeError):
            on_damage(row[0])
            records.append(_salvaged(row))
    return records


def _from_row(row: Sequence[Any]) -> Record:
    (
        record_id, slot, alias, part, team, key, provider, route, fingerprint, created_at, batch_id,
        state, live, reason, expires_at, lease_ends, due_at, debt, successor, unreported_since,
        answer_body, text, inline, stamp, search_at,
    ) = row  # fmt: skip
    details = orjson.loads(text)
    if isinstance(details, list):
        # The migration gave the blob of a kept request its record's id.
        details = dict(zip(_FORMAT_1_DETAILS, details, strict=True), request={"blobs": [record_id]})
    take = details.pop
    answer, batch, request = take("answer", None), take("batch", None), take("request", None)
    if inline is not None:
        request["blobs"] = tuple(request["blobs"])
        request = Kept(inline, **_known(Kept, request))
    ttl, to, subject = take("ttl"), tuple(take("to")), take("subject")
    history = tuple([Entry(*line[:4]) for line in take("history")])
    optional, foreign = _UNSET.copy(), {}
    for name, value in details.items():
        if name not in _PLACES:
            foreign[name] = value
        elif value is not None:
            optional[_PLACES[name]] = _READERS[name](value) if name in _READERS else value
    values = (
        record_id, slot, part, team, key, provider, route, fingerprint, _STATES[state], created_at,
        bool(live), alias, _REASONS.get(reason), expires_at, lease_ends, due_at,
        debt and Debt(debt), successor, unreported_since, stamp, search_at,
        answer and Answer(answer[0], tuple(map(tuple, answer[1])), answer_body),
        batch and BatchPlace(batch_id, *batch), None if inline is None else request,
        ttl, to, subject, history, *optional, foreign or None,
    )  # fmt: skip
    return Record._make(values)


def _salvaged(row: Sequence[Any]) -> Record:
    """What the columns alone tell. Whatever they do not tell is taken the way that holds."""
    columns = dict(zip(_READ, row, strict=True))
    details: dict[str, Any] = {
        "ttl": None,
        "to": (),
        "subject": None,
        "lease": columns["leased_until"] and DAMAGED,
        "open_tries": [DAMAGED],
        "history": [(columns["created_at"], DAMAGED)],
        "evidence": {DAMAGED: True},
        DAMAGED: ascii(columns["details"]),
    }
    state = _STATES.get(columns["state"], State.UNCERTAIN)
    columns |= {"state": state, "details": orjson.dumps(details), "request": None}
    columns["debt"] = columns["debt"] and Debt.OWED
    return _from_row([*columns.values()])


def overdue_sql(lapsed: str, now: str, unreported: str, limit: int) -> str:
    """Finds the records that need a decision by these times, which are expressions."""
    return f"""
        {SELECT} WHERE leased_until <= {lapsed}
        UNION ALL {SELECT} WHERE expires_at <= {now} AND {_NOTABLE} AND leased_until IS NULL
        UNION ALL {SELECT} WHERE unreported_since <= {unreported}
        UNION ALL {SELECT} WHERE request_due <= {now}
        LIMIT {limit:d}
    """


def expired(now: str) -> str:
    """The condition of the records that can simply be deleted."""
    return f"expires_at <= {now} AND NOT {_NOTABLE} AND leased_until IS NULL"


def due_sql(placeholder: Callable[[int], str], until: str, limit: int) -> str:
    """A lane's next records. It takes the lane, and the `due_at` and `id` to go on from."""
    lane, due_at, record_id = map(placeholder, (1, 2, 3))
    return f"""
        {SELECT} WHERE lane = {lane} AND (due_at, id) > ({due_at}, {record_id})
        AND due_at <= {until} ORDER BY due_at, id LIMIT {limit:d}
    """


def to_search_sql(provider: str, now: str, limit: int) -> str:
    """Finds the records that are due a look-up. The arguments are expressions."""
    return f"""
        {SELECT} WHERE provider = {provider} AND search_at <= {now}
        ORDER BY search_at LIMIT {limit:d}
    """


def hold_sql(name: str, value: str, until: str, now: str) -> str:
    """Takes or renews a name, unless another value has it. The arguments are expressions."""
    return f"""
        INSERT INTO idempost_holds AS held VALUES ({name}, {value}, {until})
        ON CONFLICT (name) DO UPDATE SET value = excluded.value, ends_at = excluded.ends_at
        WHERE held.value = excluded.value OR held.ends_at <= {now}
    """


def step_end_sql(after: str) -> str:
    """Finds the last id of one step through all records. The argument is an expression."""
    return f"SELECT id FROM idempost_records WHERE id > {after} ORDER BY id LIMIT 1 OFFSET 2000"


def sift_sql(
    placeholder: Callable[[int], str], position: str, answer: str, words: int, limit: int
) -> str:
    """It takes the ids that a step lies between, and the words. `answer` is its body as text."""
    text = f"lower(key || team || route || details || coalesce({answer}, ''))"
    has_words = " AND ".join(f"{position}({text}, {placeholder(3 + n)}) > 0" for n in range(words))
    return f"""
        {SELECT} WHERE id > {placeholder(1)} AND id <= {placeholder(2)}
        AND (request IS NOT NULL OR {position}(details, '"blob"') > 0 OR ({has_words or "true"}))
        ORDER BY id LIMIT {limit:d}
    """
