"""What the gateway remembers about one send, or one item of a batch."""

import hashlib
from enum import StrEnum
from typing import Any, NamedTuple

from gateway.message.answer import Answer
from gateway.outcome import Reason


class State(StrEnum):
    IN_FLIGHT = "in_flight"
    SENT = "sent"
    UNCERTAIN = "uncertain"
    RELEASED = "released"


class Entry(NamedTuple):
    """One line of a record's history."""

    at: float
    event: str
    note: str | None = None


class BatchPlace(NamedTuple):
    id: str  # The same for every retry of one batch.
    position: int
    size: int


class Payload(NamedTuple):
    """A request kept for a resend. To the store, both halves are opaque."""

    head: str
    body: bytes


class Record(NamedTuple):
    """Times are Unix seconds on the store's clock."""

    id: str
    slot: bytes  # See `slot_of`.
    part: str  # Tells apart the items of a batch that share a key.
    team: str
    key: str
    provider: str
    route: str
    fingerprint: bytes
    state: State
    created_at: float
    ttl: float | None
    # False once it is released or has a successor. It is then listed, but holds no key.
    live: bool = True
    window_ends: float | None = None  # Where the content is the key: when it stops being one.
    expires_at: float | None = None
    lease: str | None = None  # The token of the request that is working on it.
    lease_ends: float | None = None
    open_tries: tuple[str, ...] = ()  # Every try that is not proven to have sent nothing.
    memory: str | None = None  # A digest of what the provider would know the first try by.
    reason: Reason | None = None
    answer: Answer | None = None  # None on a `sent` record means the preset's stand-in.
    message_id: str | None = None
    to: tuple[str, ...] = ()
    subject: str | None = None
    batch: BatchPlace | None = None
    evidence: dict[str, Any] | None = None
    history: tuple[Entry, ...] = ()


def slot_of(team: str, key: str) -> bytes:
    """What records are found and locked by: short and of one size, whatever the key."""
    return hashlib.sha256(f"{team}\0{key}".encode()).digest()[:16]
