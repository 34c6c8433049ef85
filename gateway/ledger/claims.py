"""What to do with each item of a send, given the records that exist."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

from gateway.ledger import audit, evidence, succession, transitions
from gateway.ledger.send import (
    UNSHARED_PARTS,
    WHOLE_REQUEST,
    Item,
    Resend,
    Send,
    Verdict,
    as_copy,
    copy_in,
)
from gateway.ledger.transitions import LEASE_MARGIN, Event
from gateway.outcome import Outcome, Reason, Status
from gateway.policy import SMTP, LedgerPolicy
from gateway.store.interface import Change, Decision, View, change_of
from gateway.store.record import Means, Record, State, slot_of

_SCHEME_1 = b"\x01"
_OUTAGE = Outcome(Status.NOT_SENT, reason=Reason.OUTAGE, error="The outage guard has tripped")


@dataclass(slots=True)
class Errand:
    """An item for which this send has to go to the provider."""

    index: int
    item: Item
    record: Record | None  # Leased to this send; None if the item has no key.
    first: bool = False
    remembered: bool = False  # The provider would dedupe another try.
    look_up: bool = False
    forward: bool = True
    in_spite_of_doubt: bool = False
    would: Status | None = None  # See `Verdict.would`.

    @property
    def means(self) -> Means | None:
        """What has ended its record's doubt, if the provider accepts it."""
        if self.in_spite_of_doubt:
            return Means.POLICY
        return Means.MEMORY if self.remembered and not self.first else None


@dataclass(slots=True)
class Claim:
    """What a send has been granted, once that is on disk."""

    verdicts: list[Verdict] = field(default_factory=list)  # Provisional where there is an errand.
    errands: list[Errand] = field(default_factory=list)
    leased: dict[int, Record] = field(default_factory=dict)  # The errands' records, by index.
    token: str = ""  # Names this send in those records.
    deadline: float = 0  # For the errands, on the event loop's clock.
    turned: list[Record] = field(default_factory=list)  # Found lapsed, or out of time.
    waiting_for: bytes | None = None  # The slot of an item in flight. Nothing was claimed.
    needs_recall: bool = False  # It met a record of fingerprint scheme 1. Nothing was claimed.
    to_search: list[Record] = field(default_factory=list)  # To look up first. Nothing was claimed.


_UNDECIDED = Claim()  # Shared, so never changed.


class _Key:
    """The records that hold one key."""

    __slots__ = ("by_part", "earlier", "holder", "shareable", "slots", "stale", "taken")

    def __init__(self, send: Send[Any], slots: list[bytes], view: View) -> None:
        self.by_part: dict[str, list[Record]] = {}  # On this route.
        self.stale: dict[str, Record] = {}  # Out of time, but still in the way of a new record.
        self.earlier: dict[str, dict[str, Record]] = {}  # Those that hold no key, by part and id.
        self.holder: Record | None = None  # Any one of them, to explain a conflict by.
        self.taken = False
        self.shareable = True
        self.slots, whose = slots, send.whose
        for number, slot in enumerate(slots):
            for record in view.under(slot):
                if number > len(whose.others) and not record.fingerprint.startswith(_SCHEME_1):
                    continue
                part, holds = record.part, transitions.holds_key(record, view.now)
                if record.route == send.route == SMTP:
                    part = as_copy(part, copy := copy_in(send.items[0].part))
                    if copy and part == record.part:
                        holds = transitions.holds_key(record, view.now, for_its_copy=True)
                if not (holds and (record.live or transitions.is_withheld(record))):
                    self.earlier.setdefault(part, {})[record.id] = record
                    if record.live and record.slot == slots[0] and part == record.part:
                        self.stale[part] = record
                elif record.provider == send.provider and transitions.is_on_route(
                    record, send.route
                ):
                    self.by_part.setdefault(part, []).append(record)
                    self.take(part)
                    self.holder = record
                # One credential may be in different teams, where providers name their own.
                elif record.slot == slots[0] or record.provider == send.provider or not whose.fixed:
                    self.take(WHOLE_REQUEST)
                    self.holder = record

    def take(self, part: str) -> None:
        self.taken = True
        self.shareable = self.shareable and part not in UNSHARED_PARTS

    def has_room_for(self, item: Item) -> bool:
        if self.holder and self.holder.route == SMTP and not item.is_message_of(self.holder):
            return False  # The recipients of an SMTP message share its key only with each other.
        return not self.taken or (self.shareable and item.part not in UNSHARED_PARTS)


class Claimant:
    """Decides a send's claim, inside the store's transaction.

    Without `may_send`, no new key goes to the provider. With `patient`, nothing is claimed while
    any item is in flight elsewhere. With `search`, nothing is while a look-up could settle one.
    """

    __slots__ = (
        "claim",
        "keys",
        "may_send",
        "patient",
        "search",
        "send",
        "slots",
        "view",
        "writes",
    )

    def __init__(self, send: Send[Any], may_send: bool, patient: bool, search: bool) -> None:
        self.send, self.may_send, self.patient, self.search = send, may_send, patient, search
        self.claim = _UNDECIDED  # The latest decision.
        self.slots: dict[str, list[bytes]] = {}  # Where each key's records may be.

    def change(self, blobs: Mapping[str, bytes]) -> Change[Claim]:
        """`blobs` belong to the items' requests."""
        send = self.send
        if send.items and send.items[0].record:
            return change_of([item.record for item in send.items if item.record], self._decide)
        teams = (send.whose.team, *send.whose.others, *send.whose.former)
        slots = [*send.resend.record.slots] if send.resend else []
        for item in send.items:
            for key in (item.key, item.former_key):
                if key is not None and key not in self.slots:
                    self.slots[key] = [*map(slot_of, teams, repeat(key))]
                    slots += self.slots[key]
        return Change(slots, self._decide, None, blobs)

    def _decide(self, view: View) -> Decision[Claim]:
        self.view = view
        self.writes: list[Record] = []
        self.keys: dict[str, _Key] = {}
        claim = self.claim = Claim()
        for index, item in enumerate(self.send.items):
            verdict = self._due(index, item) if item.record else self._verdict(index, item)
            claim.verdicts.append(verdict)
            if claim.needs_recall:
                self.claim = Claim(needs_recall=True)
                return Decision(self.claim)
            if self.patient and verdict.status is Status.IN_FLIGHT and verdict.record:
                waiting = [Verdict(Status.IN_FLIGHT) for _ in self.send.items]
                self.claim = Claim(waiting, waiting_for=verdict.record.slot)
                return Decision(self.claim)
        if claim.to_search:
            self.claim = Claim(to_search=claim.to_search)
            return Decision(self.claim)
        if order := self.send.resend:
            resent = view.get(order.record.id) or order.record
            entry = audit.entry(view.now, order.actor, audit.Action.RESEND, resent, order.note)
            return Decision(claim, self.writes, audit=[entry])
        return Decision(claim, self.writes)

    def _verdict(self, index: int, item: Item) -> Verdict:
        """For an item that a caller or an operator has brought."""
        if item.key is None:
            self.claim.errands.append(Errand(index, item, None))
            return Verdict(Status.UNPROTECTED, forwarded=True)
        key = self._key(item.key)
        former = self._key(item.former_key) if item.former_key else None
        records = key.by_part.get(item.part) or (former and former.by_part.get(item.part)) or []
        earlier = key.earlier.get(item.part, {})
        if former:
            earlier = earlier | former.earlier.get(item.part, {})
        if item.former_fingerprint is None:
            for record in records or earlier.values():
                self.claim.needs_recall |= record.fingerprint.startswith(_SCHEME_1)
        if records:
            # Two credentials used the key before they became one team, or one is withheld.
            if len(records) > 1:
                records.sort(
                    key=lambda r: (not item.is_message_of(r), r.state is not State.SENT, not r.live)
                )
            if not (self.send.resend and self._overrules(self.send.resend, records[0])):
                return self._again(index, item, records[0])
            key.stale[item.part] = records[0]
        elif not key.has_room_for(item):
            return Verdict(Status.CONFLICT, key.holder)
        same = (
            [record for record in earlier.values() if item.is_message_of(record)] if earlier else []
        )
        return self._first(index, item, key, same)

    def _key(self, key: str) -> _Key:
        if key not in self.keys:
            self.keys[key] = _Key(self.send, self.slots[key], self.view)
        return self.keys[key]

    def _overrules(self, resend: Resend, holder: Record) -> bool:
        """Whether an operator has said that this sent record of equal content is another email."""
        if not (resend.force and holder.window_ends and holder.state is State.SENT):
            return False
        current = self.view.get(resend.record.id)
        return bool(
            current and current.successor and not transitions.resend_objection(current, force=True)
        )

    def _first(self, index: int, item: Item, key: _Key, earlier: list[Record]) -> Verdict:
        """Makes a new record. `earlier` are those of the same message that hold no key."""
        send, now, resent = self.send, self.view.now, None
        if not (self.may_send or (send.policy.outbox and item.request and not send.resend)):
            return self._refused(item, key)
        if send.resend:
            resent = self.view.get(send.resend.record.id)
            if resent is None or transitions.resend_objection(resent, force=send.resend.force):
                return Verdict(Status.CONFLICT)  # It has changed since the operator's order.
            earlier = [resent, *(record for record in earlier if record.id != resent.id)]
        record = transitions.claimed(send, item, key.slots[0], self._token(), now)
        if earlier:
            record = self._following(record, earlier, resent)

        changed: dict[str, Record] = {}
        if send.resend and resent:
            changed[resent.id] = transitions.resend_begun(resent, send.resend, now)
        if stale := key.stale.get(item.part):
            changed[stale.id] = transitions.set_aside(stale)
        key.take(item.part)
        if self.may_send:
            self.writes += changed.values()
            remembered = _still_remembered(record, send.policy, now)
            self._assign(Errand(index, item, record, first=True, remembered=remembered))
            return Verdict(Status.IN_FLIGHT)
        queued = transitions.after_try(record, self._token(), _OUTAGE, now)
        assert queued is not None
        followed = succession.consequences(View([*earlier, *changed.values()], now), record, queued)
        self.writes += [*changed.values(), *followed, queued]
        return Verdict(Status.QUEUED, queued, first=True)

    def _following(self, record: Record, earlier: list[Record], resent: Record | None) -> Record:
        """Links a new record to the earlier ones of its message. It may inherit a request."""
        now = self.view.now
        copy = record.part if record.route == SMTP and copy_in(record.part) else None
        links = [succession.link_to(r, now, certain=r is resent or r.part == copy) for r in earlier]
        record = transitions.linked(record, tuple(filter(None, links)))
        for link, other in zip(links, earlier, strict=True):
            if link and link.taken_over and succession.can_hand_on(other, record):
                record = transitions.inheriting(record, other.request)
        return record

    def _refused(self, item: Item, key: _Key) -> Verdict:
        """For a new key that the outage guard stops. Observe mode would forward it all the same."""
        send, now, listed = self.send, self.view.now, None
        if send.policy.history and send.policy.holds and not send.resend:
            record = transitions.claimed(send, item, key.slots[0], "", now)
            listed = transitions.not_sent(record, _OUTAGE, now)
            self.writes += filter(None, [listed])
        return Verdict(Status.REFUSED, listed, first=True)

    def _again(self, index: int, item: Item, record: Record) -> Verdict:
        """For an item whose key a record holds."""
        policy, same = self.send.policy, item.is_message_of(record)
        if transitions.is_withheld(record):  # Only its own sender is told that all is well.
            is_retry = same and not self.send.resend
            return Verdict(Status.REPLAYED if is_retry else Status.CONFLICT, record)
        # A replay would tell an operator that an owed message has gone, when another one has.
        if not same and (policy.on_mismatch == "conflict" or record.schedule or self.send.resend):
            return Verdict(Status.CONFLICT, record)
        if record.state is State.SENT:
            return Verdict(Status.REPLAYED, record)
        if transitions.lease_has_lapsed(record, self.view.now):
            before, record = record, transitions.interrupted(record, self.view.now)
            self.writes += [*succession.consequences(self.view, before, record), record]
            if record.state is not before.state:
                self.claim.turned.append(record)
        status = status_of(record, to_operator=bool(self.send.resend))
        # Only the record's own message may settle it: another would be booked in its place.
        if same and not policy.holds:
            record = transitions.stamped_again(self._leased(record, Event.OBSERVED), item)
            self._assign(Errand(index, item, record, would=status))
        elif same and status is Status.UNCERTAIN and not self.send.resend:
            self._recover(index, item, record, may_resend=True)
        return Verdict(status, record)

    def _due(self, index: int, item: Item) -> Verdict:
        """For an item that the outbox has brought."""
        assert item.record is not None
        record, now = self.view.get(item.record.id), self.view.now
        if record is None or record.revision != item.record.revision or record.schedule is None:
            return Verdict(Status.IN_FLIGHT)  # Somebody else has got to it first.
        schedule, timeout = record.schedule, self.send.policy.timeout
        in_time = now < schedule.give_up_at
        if record.state is State.QUEUED and in_time and not record.successor:
            record = transitions.dequeued(record, item, self._token(), now, timeout)
            remembered = _still_remembered(record, self.send.policy, now)
            self._assign(Errand(index, item, record, remembered=remembered))
        elif record.state is State.QUEUED:
            record = transitions.failed(record, Reason.GAVE_UP, None, now)
            self.writes.append(record)
            self.claim.turned.append(record)
        else:
            # A later record of the same content may be the sender's own second try.
            may_resend = not (schedule.resends or record.successor)
            if not (in_time and self._recover(index, item, record, may_resend=may_resend)):
                self.writes.append(transitions.unscheduled(record))
        return Verdict(status_of(record), record)

    def _recover(self, index: int, item: Item, record: Record, *, may_resend: bool) -> bool:
        """Leases an uncertain record, if there is a safe or a permitted way to settle it."""
        policy = self.send.policy
        remembered = (
            _still_remembered(record, policy, self.view.now) and item.memory == record.memory
        )
        by_stamp = policy.searches and record.trail is not None
        look_up = not remembered and not by_stamp and item.searchable
        resend = may_resend and not remembered and policy.on_uncertain == "resend"
        resend = resend and not evidence.bars_resending(record)
        why = Event.RETRIED if remembered else Event.RESEND_POLICY if resend else None
        # The outbox's records are searched for in the background, so only a resend waits for that.
        if self.search and by_stamp and not remembered and (resend or item.record is None):
            self.claim.to_search.append(record)
        if not (why or look_up):
            return False
        if why:
            record = transitions.stamped_again(record, item)
        record = transitions.counting_resends(self._leased(record, why), resend)
        self._assign(Errand(index, item, record, False, remembered, look_up, bool(why), resend))
        return True

    def _leased(self, record: Record, why: Event | None) -> Record:
        timeout = self.send.policy.timeout
        return transitions.leased(record, self._token(), self.view.now, timeout, why)

    def _assign(self, errand: Errand) -> None:
        assert errand.record is not None
        self.writes.append(errand.record)
        self.claim.errands.append(errand)
        self.claim.leased[errand.index] = errand.record

    def _token(self) -> str:
        self.claim.token = self.claim.token or transitions.new_token()
        return self.claim.token


def status_of(record: Record, *, to_operator: bool = False) -> Status:
    """What whoever brings a record's message is told, while that record stands."""
    match record.state:
        case State.SENT:
            return Status.REPLAYED
        case State.QUEUED:
            return Status.QUEUED
        case State.UNCERTAIN if record.schedule and not to_operator:
            return Status.QUEUED
        case State.FAILED:
            return Status.NOT_SENT
    return Status.UNCERTAIN if record.lease is None else Status.IN_FLIGHT


def _still_remembered(record: Record, policy: LedgerPolicy, now: float) -> bool:
    """Whether the provider's memory of the record outlasts a whole try that starts now."""
    since = (record.schedule and record.schedule.fresh_at) or record.created_at
    remaining = since + policy.provider_remembers - now
    if record.memory is None or remaining <= policy.timeout + LEASE_MARGIN:
        return False
    doubts = [entry.note for entry in record.history if entry.event == Event.DOUBTED]
    return not any(reason in policy.forgets_after for reason in (record.reason, *doubts))
