"""What the ledger is handed for one request, and what it hands back."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Protocol

from gateway.message.summary import Summary
from gateway.outcome import Outcome, Sighting
from gateway.policy import Policy
from gateway.store.record import BatchPlace, Payload, Record

# The part of a key that a record holds. These two have the key to themselves; any other part, a
# recipient or a position, shares it with the rest of its batch.
WHOLE_REQUEST = ""
WHOLE_ITEM = "item"


@dataclass(slots=True)
class Item:
    """One message. A single send is a batch of one."""

    key: str | None  # None for an item of a batch that goes along unprotected.
    fingerprint: bytes
    part: str = WHOLE_REQUEST
    keyed_by_content: bool = False
    place: BatchPlace | None = None


@dataclass(slots=True)
class Try:
    """One call to the provider."""

    outcomes: Sequence[Outcome]  # For the items that it carried, in their order.
    transient: bool = False  # Nothing was sent, and asking again may work.
    retry_after: float = 0


class Send(Protocol):
    provider: str
    route: str
    policy: Policy
    # The caller's team, then the teams whose records it honours too.
    teams: Sequence[str]
    # No two have the same key and part.
    items: Sequence[Item]

    def summary(self, item: Item) -> Summary: ...

    def memory(self, item: Item) -> str | None:
        """A digest of all that the provider knows this try by; None if it reads no key here."""

    def payload(self, item: Item) -> Payload | None: ...

    def can_look_up(self, item: Item) -> bool: ...

    def abandoned(self) -> bool:
        """Whether the caller has hung up."""

    async def look_up(self, item: Item, deadline: float) -> Sequence[Sighting]: ...

    async def forward(self, items: Sequence[Item], record_id: str, deadline: float) -> Try:
        """Calls the provider once. `record_id` is the first item's; `deadline` is loop time."""


class Result(StrEnum):
    # The provider was called for it.
    SENT = auto()
    NOT_SENT = auto()
    IN_DOUBT = auto()
    UNPROTECTED = auto()
    # The gateway answers for it.
    REPLAYED = auto()
    CONFLICT = auto()
    IN_FLIGHT = auto()
    HELD = auto()
    BLOCKED = auto()  # By the outage guard.


@dataclass(slots=True)
class Verdict:
    result: Result
    record: Record | None = None


class Observer(Protocol):
    """Hears of what no single answer shows."""

    def turned_uncertain(self, record: Record) -> None: ...

    def expired_uncertain(self, record: Record) -> None: ...

    def outage(self, provider: str, team: str) -> None: ...

    def store_took(self, seconds: float) -> None: ...

    def store_failed(self, task: str, error: Exception) -> None: ...
