"""What the gateway remembers about one send, or one item of a batch."""

import hashlib
from enum import StrEnum
from typing import Any, NamedTuple

from gateway.message.answer import Answer
from gateway.message.summary import ByRecipient
from gateway.outcome import Reason

ERASED = "[erased]"  # Stands for a text that an erasure has removed.


class State(StrEnum):
    """Where a record stands. ledger/transitions.py has the moves between these."""

    IN_FLIGHT = "in_flight"
    SENT = "sent"
    UNCERTAIN = "uncertain"
    RELEASED = "released"
    QUEUED = "queued"
    FAILED = "failed"
    NOT_SENT = "not_sent"  # Only listed, under `history`. To all else it is as if deleted.


class Debt(StrEnum):
    """Whether the message of a released or failed record still has to go out."""

    OWED = "owed"
    SUPERSEDED = "superseded"  # A later record has taken over.
    DISMISSED = "dismissed"
    UNKNOWN = "unknown"  # It was released under format 1, and a later record would have expired.


class Means(StrEnum):
    """What ended a record's doubt."""

    MEMORY = "memory"
    EVENT = "event"
    LOOK_UP = "look_up"
    ABSENCE = "absence"
    POLICY = "policy"
    OPERATOR = "operator"


class Entry(NamedTuple):
    """One line of a record's history."""

    at: float
    event: str
    note: str | None = None
    actor: str | None = None  # Who acted; None for the gateway itself.


class BatchPlace(NamedTuple):
    """Where an item stood in its batch."""

    id: str  # The same for every retry of one batch.
    position: int
    size: int


class Kept(NamedTuple):
    """Where a record's request is stored, so that it can be sent again.

    The request is a list of pieces that the store does not look into: the blobs, then `inline`
    unless that is empty. A piece is a blob if it is large, or if the items of a batch share it.
    """

    inline: bytes
    blobs: tuple[str, ...] = ()
    size: int = 0  # In bytes, with its share of what is shared.
    sealed_by: str | None = None  # The id of the key that opens it.
    credential: bool = False  # Whether the caller's credential is in it. It is then sealed.
    shown: bool = True  # Whether operators may read it.

    @property
    def shared(self) -> tuple[str, ...]:
        """The blobs that come before the record's own piece."""
        return self.blobs if self.inline else self.blobs[:-1]


class Schedule(NamedTuple):
    """What the outbox knows about a record that it holds."""

    give_up_at: float
    queues: bool = True  # Whether a failed first try is queued. An operator hears of it instead.
    tries: int = 0
    tried_at: float = 0
    not_before: float = 0  # By the provider's Retry-After.
    resends: int = 0  # Tries that were forwarded in spite of a doubt.
    fresh_at: float | None = None  # The last time at which it was known not to have been sent.
    absences: int = 0  # Earlier records of its message that were released as absent.
    traceparent: str | None = None  # The trace of its send, which each later try links to.


class Trail(NamedTuple):
    """What is needed to find a stamped message at the provider, or to tell that it is not there."""

    place: str  # A digest of the upstream, credential and scope that it was sent with.
    scope: dict[str, str]  # Where the provider files it, such as a domain or a subaccount.
    provable: bool = False  # Whether a search could not miss any of its open tries for ever.
    # If it stands for several messages: how many must be seen, for each recipient's digest.
    awaited: dict[str, int] | None = None
    absent_after: float = 0  # `resend_if_absent`.
    since: float = 0  # When the first of its open tries began.
    ended: float = 0  # When the last ended, or was found interrupted.
    searches: int = 0
    finding: str | None = None  # What the last of them came to.


class Link(NamedTuple):
    """An earlier record of the same message, which was not settled when this one was made."""

    id: str
    slot: str  # In hexadecimal.
    taken_over: bool  # If not, it only has the same content, and may be another email.


class Repeats(NamedTuple):
    """The later requests that have met a record under their key."""

    replays: int = 0
    conflicts: int = 0
    held: int = 0


class Record(NamedTuple):
    """One message under one key. Times are Unix seconds on the store's clock."""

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
    # False once it is released or has a successor. It is then listed, but holds no key.
    live: bool = True
    alias: bytes | None = None  # A second slot that finds it: that of the caller's credential.
    reason: Reason | None = None
    expires_at: float | None = None
    lease_ends: float | None = None
    due_at: float | None = None  # When the gateway next works on it by itself.
    debt: Debt | None = None
    successor: str | None = None  # The later record that took over, or else that resembles it.
    unreported_since: float | None = None  # If it stays owed or in doubt, an alert is due.
    stamp: str | None = None  # If that is not its id, since one message went for several records.
    search_at: float | None = None  # When it is next looked up.
    answer: Answer | None = None  # None on a `sent` record means the preset's stand-in.
    batch: BatchPlace | None = None
    request: Kept | None = None
    ttl: float | None = None
    to: tuple[str, ...] = ()
    subject: str | None = None
    history: tuple[Entry, ...] = ()

    # From here up to `foreign`, a field is stored only if it is set. New ones go among these.
    revision: int = 0  # The store raises it with every write.
    window_ends: float | None = None  # Where the content is the key: when it stops being one.
    lease: str | None = None  # The token of whoever is working on it.
    open_tries: tuple[str, ...] = ()  # Every try that is not proven to have sent nothing.
    memory: str | None = None  # A digest of what the provider would know the first try by.
    # Digests of the message's fields, to name those that a retry changed.
    fields: str | None = None
    message_id: str | None = None
    evidence: dict[str, Any] | None = None  # A member {"blob": ID} stands for that blob's JSON.
    schedule: Schedule | None = None  # None unless the outbox holds it.
    earlier: tuple[Link, ...] = ()
    last_error: str | None = None
    arrived: bool = False  # It is not `sent`, although the provider is known to have had it.
    borrowed: bool = False  # It is `sent` because an earlier record's message arrived.
    # None if it was not stamped. A sent record has one only as a witness.
    trail: Trail | None = None
    settled_by: Means | None = None
    names: ByRecipient = ()
    subjects: ByRecipient = ()  # Where it stands for emails that differ in theirs.
    request_ends: float | None = None  # By `keep_requests`. See `request_due`.
    erased: bool = False  # It takes no further text or request.
    kept_for: float = 0  # `history`, which only the next two go with.
    key_ends: float | None = None  # When its key is free, if it is listed for longer.
    repeats: Repeats | None = None

    # Details that this release cannot read, such as a later one's. They are written back.
    foreign: dict[str, Any] | None = None

    def but(self, **changes: Any) -> "Record":
        """A copy with these changes. It is `_replace` at a third of the cost."""
        values = list(self[:])  # A plain tuple is copied at once, and a subclass item by item.
        for name, value in changes.items():
            values[_PLACES[name]] = value
        return tuple.__new__(Record, values)

    @property
    def slots(self) -> tuple[bytes, ...]:
        """The slots that find it, which a change of it must lock."""
        return (self.slot, self.alias) if self.alias else (self.slot,)

    @property
    def request_due(self) -> float | None:
        """When its request is to be deleted. None while a try or the outbox has a use for it."""
        if not (self.request_ends and self.request) or self.lease or self.due_at is not None:
            return None
        if (
            self.state is State.UNCERTAIN
            and self.schedule
            and self.trail
            and self.trail.absent_after
        ):
            return max(self.request_ends, self.schedule.give_up_at)  # Absence may yet queue it.
        return None if self.state is State.QUEUED else self.request_ends

    @property
    def blobs(self) -> set[str]:
        """The ids of the blobs that it uses. A blob lasts as long as some record uses it."""
        used = set(self.request.blobs) if self.request else set()
        for member in self.evidence.values() if self.evidence else ():
            if isinstance(member, dict) and "blob" in member:
                used.add(member["blob"])
        return used


_PLACES = {name: place for place, name in enumerate(Record._fields)}


def lane_of(provider: str, team: str) -> str:
    """Names the records that wait in one line, because they share a provider's troubles."""
    return f"{provider}\n{team}"


def slot_of(team: str, key: str) -> bytes:
    """What records are found and locked by: short and of one size, whatever the key."""
    return hashlib.sha256(f"{team}\0{key}".encode()).digest()[:16]
