"""What the ledger is handed for one request, and what it hands back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

from gateway.message.summary import Summary
from gateway.outcome import Hit, Outcome, Status
from gateway.policy import LedgerPolicy
from gateway.store.record import BatchPlace, Kept, Record, Trail

# What a provider said, in its protocol's own terms. The ledger passes it on unread.
H = TypeVar("H")

# The part of a key that a record holds. These two have the key to themselves; any other part, a
# recipient or a position, shares it with the rest of its batch.
WHOLE_REQUEST = ""
WHOLE_ITEM = "item"
UNSHARED_PARTS = frozenset((WHOLE_REQUEST, WHOLE_ITEM))

# What the gateway's own keys begin with: where the content is the key, and where there is none.
CONTENT_KEY, ONE_OFF_KEY = "content:", "once:"

_NO_SUMMARY = Summary()


def recipient_part(recipient: str, copy: str) -> str:
    """The part for one recipient of an SMTP message. Both arguments are digests.

    Where the content is the key, `copy` stands for the message's Message-ID and Date, if it has
    them. Any copy of the same content meets the record during its window, and this one always.
    """
    return f"rcpt:{recipient}/{copy}"


def copy_in(part: str) -> str:
    return part.partition("/")[2]


def as_copy(part: str, copy: str) -> str:
    """The same recipient's part in another copy of the message."""
    return f"{part.partition('/')[0]}/{copy}"


@dataclass(slots=True)
class Item:
    """One message. A single send is a batch of one.

    It holds all that a claim needs, so that no preset's code runs while the store is locked.
    """

    key: str | None  # None for an item of a batch that goes along unprotected.
    fingerprint: bytes
    part: str = WHOLE_REQUEST
    keyed_by_content: bool = False
    place: BatchPlace | None = None
    one_off: bool = False  # Its key is the gateway's own, since the caller gave none.
    summary: Summary = _NO_SUMMARY
    # A digest of all that the provider knows this try by; None if it would not know it again.
    memory: str | None = None
    searchable: bool = False  # Whether a look-up could find it at the provider.
    trail: Trail | None = None  # If this try of it is stamped.
    stamp: str | None = None  # See `Record.stamp`.
    fields: str | None = None  # See `Record.fields`.
    # What fingerprint scheme 1 makes of it. `Send.recall` fills in the fingerprint on demand.
    former_key: str | None = None
    former_fingerprint: bytes | None = None
    request: Kept | None = None  # To be committed with its claim.
    traceparent: str | None = None  # See `Schedule.traceparent`.
    record: Record | None = None  # Its record, if it comes from the outbox and not from a caller.

    @classmethod
    def of(cls, record: Record) -> "Item":
        """The item that a record stands for."""
        return cls(record.key, record.fingerprint, record.part, place=record.batch, record=record)

    def is_message_of(self, record: Record) -> bool:
        return record.fingerprint in (self.fingerprint, self.former_fingerprint)


class Whose(NamedTuple):
    """The teams whose records a send meets."""

    team: str  # The caller's.
    own: str  # What its team would be if no setting named it. This finds its records for ever.
    others: Sequence[str] = ()  # Those whose records it honours too.
    former: Sequence[str] = ()  # What it shared with other accounts before fingerprint scheme 2.
    fixed: bool = False  # Whether the provider's settings, and not the credential, name its team.


class Parcel(NamedTuple):
    """An item on its way to the provider."""

    item: Item
    record_id: str | None  # None if the item has no key.


@dataclass(slots=True)
class Try(Generic[H]):
    """One call to the provider."""

    outcomes: Sequence[Outcome]  # For the parcels that it carried, in their order.
    heard: H | None  # None if a bug ended it.
    transient: bool = False  # Nothing was sent, and asking again may work.
    fault: BaseException | None = None


class Pieces(NamedTuple):
    """A request in the form in which it is kept: a piece for each item, and what they share."""

    own: Sequence[bytes]
    shared: bytes | None = None


class Actor(NamedTuple):
    """Who asked for something, and from which address."""

    name: str
    peer: str | None = None


class Resend(NamedTuple):
    """An operator's order to send a released or failed record's message again."""

    record: Record
    note: str = ""
    actor: Actor | None = None
    force: bool = False  # Even though a later record has the same content.

    @property
    def by(self) -> str | None:
        return self.actor.name if self.actor else None


class UnsentFaultError(Exception):
    """A bug stopped a try before it had touched the provider. The bug is this one's cause."""


class Send(Protocol[H]):
    """One request, live or stored, in any protocol."""

    provider: str
    route: str
    whose: Whose
    size: int  # Of its body, in bytes.
    resend: Resend | None
    secret: str | None  # The caller's credential, if that could search the provider's log.

    @property
    def items(self) -> Sequence[Item]:
        """No two have the same key and part."""

    @property
    def policy(self) -> LedgerPolicy: ...

    def abandoned(self) -> bool:
        """Whether the caller has hung up."""

    def time_needed(self) -> float:
        """How long a try should be given, going by the provider's recent answers."""

    async def recall(self) -> None:
        """Gives every item its `former_fingerprint`."""

    def pieces(self, items: Sequence[Item], whole: bool) -> Pieces | None:
        """What would send these items again, without secrets unless `whole`. It may be slow."""

    async def look_up(self, item: Item, deadline: float) -> Sequence[Hit]:
        """Searches the provider for the item. `deadline` is on the event loop's clock."""

    async def forward(self, parcels: Sequence[Parcel], deadline: float) -> Try[H]:
        """Calls the provider once. Any exception but UnsentFaultError leaves it in doubt."""


@dataclass(slots=True)
class Verdict:
    """What became of one item."""

    status: Status
    record: Record | None = None
    forwarded: bool = False  # Whether this request took it to the provider.
    would: Status | None = None  # What it would have been, under a policy that holds.
    outcome: Outcome | None = None  # What its own tries proved, if it was forwarded with a key.
    first: bool = False  # Whether this request made the record, although it forwarded nothing.

    @property
    def repeat(self) -> Status | None:
        """What a request met under its key, if that kept it from the provider or would have."""
        if self.would or self.forwarded:
            return self.would
        return self.status if self.record and not self.first else None


@dataclass(slots=True)
class Report(Generic[H]):
    """What became of a send."""

    verdicts: list[Verdict]  # One for each item.
    heard: H | None = None  # From the last try; None if the provider was not called.
    fault: BaseException | None = None  # A bug that ended that try.


class Observer(Protocol):
    """Hears of what no single answer shows."""

    def turned(self, record: Record) -> None:
        """It has just become uncertain, or failed."""

    def settled(self, record: Record) -> None:
        """Its doubt has just ended, by the means in `settled_by`."""

    def lingers(self, record: Record) -> None:
        """It is still owed, or still in doubt, after `alerts.after`."""

    def expired(self, record: Record) -> None:
        """It was uncertain or owed to the end."""

    def duplicate(self, record: Record) -> None:
        """Its message turned out to have arrived, after a later record sent it again."""

    def outage(self, provider: str, team: str) -> None: ...

    def fault(self, error: BaseException) -> None: ...

    def store_took(self, seconds: float) -> None: ...

    def store_failed(self, task: str, error: Exception) -> None: ...
