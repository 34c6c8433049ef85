"""What to do with each item of a request, given the records that exist. Pure but for new ids."""

import os
import time
from dataclasses import dataclass
from itertools import chain

from gateway.ledger import evidence, transitions
from gateway.ledger.send import WHOLE_ITEM, WHOLE_REQUEST, Item, Result, Send, Verdict
from gateway.ledger.transitions import LEASE_MARGIN, Event
from gateway.message.summary import Summary
from gateway.policy import Policy
from gateway.store.interface import Change, Decision, View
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


class Plan:
    __slots__ = ("lapsed", "tasks", "token", "verdicts", "waiting_for")

    def __init__(self, waiting_for: bytes | None = None) -> None:
        self.waiting_for = waiting_for  # The slot of an item in flight. Nothing was claimed.
        self.verdicts: list[Verdict] = []  # Provisional where there is a task.
        self.tasks: list[Task] = []
        self.lapsed: list[Record] = []  # Turned uncertain by this decision.
        self.token = ""  # Names this request in the records that it leases.


def new_id() -> str:
    """Ordered by time, so that the index of ids only grows at its end."""
    return f"{time.time_ns() // 1000:013x}{os.urandom(6).hex()}"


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


class Claim:
    """With `patient`, nothing is claimed while any item is in flight elsewhere."""

    __slots__ = ("keys", "may_send", "now", "patient", "plan", "send", "slots", "writes")

    def __init__(self, send: Send, *, may_send: bool, patient: bool) -> None:
        self.send, self.may_send, self.patient = send, may_send, patient
        self.plan = Plan()  # The latest decision.
        # Where each key's records may be. A new one goes in the first.
        self.slots: dict[str, list[bytes]] = {}
        for item in send.items:
            if item.key is not None and item.key not in self.slots:
                self.slots[item.key] = [slot_of(team, item.key) for team in send.teams]

    def change(self) -> Change[Plan]:
        return Change([*chain(*self.slots.values())], self._decide)

    def _decide(self, view: View) -> Decision[Plan]:
        self.now, self.plan = view.now, Plan()
        self.writes: list[Record] = []
        self.keys: dict[str, _Key] = {}
        for index, item in enumerate(self.send.items):
            verdict = self._verdict(index, item, view)
            self.plan.verdicts.append(verdict)
            if self.patient and verdict.result is Result.IN_FLIGHT and verdict.record:
                self.plan = Plan(verdict.record.slot)
                self.plan.verdicts = [Verdict(Result.IN_FLIGHT) for _ in self.send.items]
                return Decision(self.plan)
        return Decision(self.plan, self.writes)

    def _verdict(self, index: int, item: Item, view: View) -> Verdict:
        if item.key is None:
            self.plan.tasks.append(Task(index, item, None))
            return Verdict(Result.UNPROTECTED)
        if (key := self.keys.get(item.key)) is None:
            key = self.keys[item.key] = _Key(self.send, self.slots[item.key], view)
        if records := key.by_part.get(item.part):
            if len(records) > 1:  # Two credentials used the key before they became one team.
                records.sort(key=lambda r: (r.fingerprint != item.fingerprint, not r.answer))
            return self._again(index, item, records[0])
        if not key.has_room_for(item.part):
            return Verdict(Result.CONFLICT)
        if not self.may_send:
            return Verdict(Result.BLOCKED)
        if stale := key.stale.get(item.part):
            self.writes.append(stale._replace(live=False))
        key.take(item.part)
        return self._first(index, item, item.key)

    def _first(self, index: int, item: Item, key: str) -> Verdict:
        send, policy = self.send, self.send.policy
        token, lease_ends = self._lease()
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
            lease_ends=lease_ends,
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
        record = transitions.leased(record, *self._lease())
        if remembered or resend:
            event = Event.RETRIED if remembered else Event.RESEND_POLICY
            record = transitions.moved(record, event, self.now)
        self.writes.append(record)
        self.plan.tasks.append(
            Task(index, item, record, False, remembered, look_up, forward=remembered or resend)
        )

    def _lease(self) -> tuple[str, float]:
        self.plan.token = self.plan.token or os.urandom(8).hex()
        return self.plan.token, self.now + self.send.policy.timeout + LEASE_MARGIN


def _still_remembered(record: Record, policy: Policy, now: float) -> bool:
    """The provider's memory must outlast a whole try that starts now."""
    remaining = record.created_at + policy.provider_remembers - now
    return record.memory is not None and remaining > policy.timeout + LEASE_MARGIN
