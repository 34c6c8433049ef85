"""What to do with each item of a request, given the records that exist. Pure but for new ids."""

import os
import time
from dataclasses import dataclass, field

from gateway.ledger import evidence, transitions
from gateway.ledger.send import WHOLE_ITEM, WHOLE_REQUEST, Item, Result, Send, Verdict
from gateway.ledger.transitions import LEASE_MARGIN, Event
from gateway.message.summary import Summary
from gateway.policy import Policy
from gateway.store.interface import Decision, View
from gateway.store.record import Entry, Record, State, slot_of

_UNSHARED = (WHOLE_REQUEST, WHOLE_ITEM)


@dataclass(slots=True)
class Task:
    """An item that this request has to work on."""

    index: int
    item: Item
    record: Record | None  # Leased to this request; None if the item has no key.
    first: bool = False
    remembered: bool = False  # The provider would dedupe another try.
    look_up: bool = False
    forward: bool = True


@dataclass(slots=True)
class Plan:
    token: str
    verdicts: list[Verdict] = field(default_factory=list)  # Provisional where there is a task.
    tasks: list[Task] = field(default_factory=list)
    lapsed: list[Record] = field(default_factory=list)  # Turned uncertain by this decision.
    waiting_for: bytes | None = None  # The slot of an item in flight. Nothing was claimed.


def slots_by_key(send: Send) -> dict[str, list[bytes]]:
    """Where each key's records may be. A new one goes in the first."""
    return {
        item.key: [slot_of(team, item.key) for team in send.teams]
        for item in send.items
        if item.key is not None
    }


def new_id() -> str:
    """Ordered by time, so that the index of ids only grows at its end."""
    return f"{time.time_ns() // 1000:013x}{os.urandom(6).hex()}"


def decide(
    send: Send, slots: dict[str, list[bytes]], view: View, *, may_send: bool, patient: bool
) -> Decision[Plan]:
    """With `patient`, nothing is claimed while any item is in flight elsewhere."""
    claim = _Claim(send, slots, view, may_send)
    plan = claim.plan
    for index, item in enumerate(send.items):
        verdict = claim.decide(index, item)
        plan.verdicts.append(verdict)
        if patient and verdict.result is Result.IN_FLIGHT and verdict.record:
            waiting = [Verdict(Result.IN_FLIGHT) for _ in send.items]
            return Decision(Plan(plan.token, waiting, waiting_for=verdict.record.slot))
    return Decision(plan, claim.writes)


class _Key:
    """The records that hold one key."""

    __slots__ = ("by_part", "shareable", "stale", "taken")

    def __init__(self, send: Send, slots: list[bytes], view: View) -> None:
        self.by_part: dict[str, list[Record]] = {}  # On this route.
        self.stale: dict[str, Record] = {}  # Out of time, but still in the way of a new record.
        self.taken = False
        self.shareable = True
        for slot in slots:
            for record in view.live(slot):
                if not transitions.holds_key(record, view.now):
                    if slot == slots[0]:
                        self.stale[record.part] = record
                elif record.provider == send.provider and record.route == send.route:
                    self.by_part.setdefault(record.part, []).append(record)
                    self.take(record.part)
                else:
                    self.take(WHOLE_REQUEST)

    def take(self, part: str) -> None:
        self.taken = True
        self.shareable = self.shareable and part not in _UNSHARED

    def has_room_for(self, part: str) -> bool:
        return not self.taken or (self.shareable and part not in _UNSHARED)


class _Claim:
    def __init__(
        self, send: Send, slots: dict[str, list[bytes]], view: View, may_send: bool
    ) -> None:
        self.send, self.slots, self.now, self.may_send = send, slots, view.now, may_send
        self.keys = {key: _Key(send, its_slots, view) for key, its_slots in slots.items()}
        self.lease_ends = view.now + send.policy.timeout + LEASE_MARGIN
        self.plan = Plan(os.urandom(8).hex())
        self.writes: list[Record] = []

    def decide(self, index: int, item: Item) -> Verdict:
        if item.key is None:
            self.plan.tasks.append(Task(index, item, None))
            return Verdict(Result.UNPROTECTED)
        key = self.keys[item.key]
        if records := key.by_part.get(item.part):
            # More than one only if two credentials used the key before they became one team.
            best = min(records, key=lambda r: (r.fingerprint != item.fingerprint, not r.answer))
            return self._again(index, item, best)
        if not key.has_room_for(item.part):
            return Verdict(Result.CONFLICT)
        if not self.may_send:
            return Verdict(Result.BLOCKED)
        if stale := key.stale.get(item.part):
            self.writes.append(stale._replace(live=False))
        key.take(item.part)
        return self._first(index, item, item.key)

    def _first(self, index: int, item: Item, key: str) -> Verdict:
        send, policy, token = self.send, self.send.policy, self.plan.token
        summary = Summary() if policy.evidence == "none" else send.summary(item)
        record = Record(
            id=new_id(),
            slot=self.slots[key][0],
            part=item.part,
            team=send.teams[0],
            key=key,
            provider=send.provider,
            route=send.route,
            fingerprint=item.fingerprint,
            state=State.IN_FLIGHT,
            created_at=self.now,
            ttl=policy.ttl,
            window_ends=self.now + policy.content_window if item.keyed_by_content else None,
            lease=token,
            lease_ends=self.lease_ends,
            open_tries=(token,),
            memory=send.memory(item) if policy.provider_remembers else None,
            to=summary.to,
            subject=summary.subject,
            batch=item.place,
            history=(Entry(self.now, Event.CLAIMED),),
        )
        self.writes.append(record)
        remembered = _still_remembered(record, policy, self.now)
        self.plan.tasks.append(Task(index, item, record, first=True, remembered=remembered))
        return Verdict(Result.IN_FLIGHT)

    def _again(self, index: int, item: Item, record: Record) -> Verdict:
        if record.fingerprint != item.fingerprint and self.send.policy.on_mismatch == "conflict":
            return Verdict(Result.CONFLICT, record)
        if record.state is State.SENT:
            return Verdict(Result.REPLAYED, record)
        if transitions.lease_has_lapsed(record, self.now):
            was_in_flight = record.state is State.IN_FLIGHT
            record = transitions.interrupted(record, self.now)
            self.writes.append(record)
            if was_in_flight:
                self.plan.lapsed.append(record)
        if record.lease is not None:
            return Verdict(Result.IN_FLIGHT, record)
        if self.send.policy.mode == "enforce":
            self._recover(index, item, record)
        return Verdict(Result.HELD, record)

    def _recover(self, index: int, item: Item, record: Record) -> None:
        send, policy = self.send, self.send.policy
        remembered = _still_remembered(record, policy, self.now) and (
            send.memory(item) == record.memory
        )
        look_up = not remembered and send.can_look_up(item)
        resend = policy.on_uncertain == "resend" and not evidence.has_confirmed_items(record)
        if not (remembered or look_up or resend):
            return
        record = transitions.leased(record, self.plan.token, self.lease_ends)
        if remembered or resend:
            event = Event.RETRIED if remembered else Event.RESEND_POLICY
            record = transitions.moved(record, event, self.now)
        self.writes.append(record)
        self.plan.tasks.append(
            Task(index, item, record, False, remembered, look_up, forward=remembered or resend)
        )


def _still_remembered(record: Record, policy: Policy, now: float) -> bool:
    """The provider's memory must outlast a whole try that starts now."""
    remaining = record.created_at + policy.provider_remembers - now
    return record.memory is not None and remaining > policy.timeout + LEASE_MARGIN
