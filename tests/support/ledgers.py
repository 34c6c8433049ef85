"""A real ledger on a real SQLite file, with a clock that a test moves and no HTTP."""

import hashlib
from dataclasses import dataclass, field

from gateway.ledger import actions
from gateway.ledger.keeping import Keeper
from gateway.ledger.ledger import Ledger
from gateway.ledger.outage import OutageGuard
from gateway.ledger.send import Item, Pieces, Try, Whose
from gateway.ledger.sweeper import Sweeper
from gateway.message.answer import Answer
from gateway.outcome import Outcome, Reason, Status
from gateway.policy import Policy
from gateway.store.interface import Search
from gateway.store.record import Record, State, slot_of
from gateway.store.sqlite import SqliteStore

ACCEPTED = Outcome(Status.SENT, Answer(200, (), b'{"id":"em_1"}'))
NOT_SENT = Outcome(Status.NOT_SENT)
UNKNOWN = Outcome(Status.UNCERTAIN, Answer(500, (), b"oops"), Reason.PROVIDER_ERROR)


def make_record(key="invoice-7", **fields):
    usual = {
        "id": f"id-{key}",
        "slot": slot_of("billing", key),
        "part": "",
        "team": "billing",
        "key": key,
        "provider": "mail",
        "route": "/send",
        "fingerprint": b"\x01" * 33,
        "state": State.SENT,
        "created_at": 1000.0,
        "ttl": None,
    }
    return Record(**usual | fields)


class Clock:
    now = 1_800_000_000.0

    def __call__(self):
        return self.now


def item_of(key, body, policy, part=""):
    fingerprint = b"\x02" + hashlib.sha256(body.encode()).digest()
    return Item(key, fingerprint, part, memory=key if policy.provider_remembers else None)


@dataclass
class Send:
    """`provide` is the provider: an async function from this send to an outcome."""

    key: str
    provide: object
    body: str = "Your invoice"
    policy: Policy = field(default_factory=Policy)
    size, resend = 0, None
    provider, route, whose = "mail", "/send", Whose("billing", "billing")

    def __post_init__(self):
        self.items = [item_of(self.key, self.body, self.policy)]

    def pieces(self, items, whole):
        return Pieces([item.fingerprint for item in items])

    def time_needed(self):
        return 0

    def abandoned(self):
        return False

    async def forward(self, parcels, deadline):
        return Try([await self.provide(self)], None)


class Heard(list):
    """An observer that lists the names of what it hears."""

    def __getattr__(self, name):
        return lambda *_: self.append(name)


class Desk:
    def __init__(self, path, outage_after=0):
        self.path, self.clock, self.heard = path, Clock(), Heard()
        self.guard = OutageGuard(outage_after, self.clock)

    async def open(self):
        self.store = await SqliteStore.open(self.path, self.clock)
        self.keeper = Keeper(self.store, [b"k" * 32])
        self.ledger = Ledger(self.store, self.keeper, self.heard)
        self.sweeper = Sweeper(self.store, self.heard)
        await self.sweeper.take_over()
        return self

    async def close(self):
        """Like a crash, it records nothing about the tries under way."""
        await self.ledger.close()
        await self.store.close()

    async def process(self, send):
        (verdict,) = (await self.ledger.process(send, self.guard)).verdicts
        return verdict.status

    async def pass_time(self, seconds):
        self.clock.now += seconds
        while await self.sweeper.step():
            pass

    async def records(self, **filters):
        return await self.store.find(Search(limit=100_000, **filters))

    async def resolve(self, record, event):
        return await actions.resolve(self.store, record, event, "asked the provider")
