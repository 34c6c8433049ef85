"""The way of a keyed request: claim, deliver, settle."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from gateway.ledger import delivery, evidence, succession, transitions
from gateway.ledger.claims import Claim, Claimant, Errand
from gateway.ledger.delivery import Records, Settlement
from gateway.ledger.keeping import Keeper, Packed, binding
from gateway.ledger.outage import OutageGuard
from gateway.ledger.send import H, Item, Observer, Report, Send, Verdict
from gateway.outcome import Outcome, Reason, Status
from gateway.store.interface import Change, Decision, Store, StoreError, View, change_of
from gateway.store.record import Record, State

T = TypeVar("T")
# Searches the provider's log for records, with the caller's credential, for up to so many seconds.
Searching = Callable[[Sequence[Record], str | None, float], Awaitable[None]]

# A waiter is woken by its own gateway at once; it polls for what another gateway does.
_FIRST_POLL, _LONGEST_POLL = 0.05, 0.5
_FIRST_REWRITE, _LONGEST_REWRITE = 0.1, 2.0
# How long a retry waits for a turn to search: one that would be held, and one that would go again.
_SEARCH_WAIT = {"hold": 1.0, "resend": 10.0}
_is_to_forward, _is_to_look_up = attrgetter("forward"), attrgetter("look_up")


class Ledger:
    _forward = staticmethod(delivery.forward)  # For tracing to override.

    def __init__(
        self, store: Store, keeper: Keeper, observer: Observer, search: Searching | None = None
    ) -> None:
        self._store, self._keeper, self._observer, self._search = store, keeper, observer, search
        self._loop = asyncio.get_running_loop()
        self._work: set[asyncio.Task[Any]] = set()
        self._settled: WeakValueDictionary[bytes, asyncio.Event] = WeakValueDictionary()
        self._stop = asyncio.Event()

    async def process(self, send: Send[H], guard: OutageGuard) -> Report[H]:
        """Claims and delivers a send, waiting out a duplicate in flight as its policy allows.

        StoreError means that nothing was forwarded.
        """
        policy, team = send.policy, send.whose.team
        wait = policy.timeout if policy.wait is None else policy.wait
        wait_ends, poll = self._loop.time() + wait, _FIRST_POLL
        blobs = await self._pack_ahead(send) if policy.outbox or send.resend else {}
        while True:
            try:
                patient = wait > 0 and self._loop.time() < wait_ends
                may_send = guard.admit(team, send)
                claim = await self.claim(send, blobs, may_send=may_send, patient=patient)
                if claim.errands:
                    return await self.deliver(send, claim, guard)
            finally:
                guard.leave(team, send)
            if claim.waiting_for is None:
                if lacking := _lacking_requests(send, claim.verdicts):
                    await self._keep_requests(send, lacking)
                return Report(claim.verdicts)
            await self._wait(claim.waiting_for, min(poll, wait_ends - self._loop.time()))
            if send.abandoned() or self._stop.is_set():
                return Report(claim.verdicts)
            poll = min(2 * poll, _LONGEST_POLL)

    async def claim(
        self,
        send: Send[Any],
        blobs: Mapping[str, bytes],
        *,
        may_send: bool = True,
        patient: bool = False,
    ) -> Claim:
        """Takes the send's keys, on disk. A claim that has errands must then be delivered."""
        search = self._search if send.policy.searches else None
        while True:
            # Counted from before the claim, so that it always comes inside the stored lease.
            deadline = self._loop.time() + send.policy.timeout
            claimant = Claimant(send, may_send, patient, bool(search))
            try:
                claim = await self._apply(claimant.change(blobs))
            except (StoreError, asyncio.CancelledError):
                if claimant.claim.leased:  # It may have landed, so withdraw it.
                    self._spawn(self._settle_later(Settlement(claimant.claim)))
                raise
            if claim.needs_recall:
                await send.recall()
            elif claim.to_search and search:
                await search(claim.to_search, send.secret, _SEARCH_WAIT[send.policy.on_uncertain])
                search = None
            else:
                break
        claim.deadline = deadline
        for record in claim.turned:
            self._observer.turned(record)
        return claim

    async def deliver(self, send: Send[H], claim: Claim, guard: OutageGuard) -> Report[H]:
        """Runs a claim's errands and settles its records.

        A caller's hanging up must not cancel this. A try that is cancelled keeps its lease, and so
        ends as one cut off by a crash does.
        """
        settlement, heard, fault = Settlement(claim, bool(send.resend)), None, None
        going = [*filter(_is_to_forward, claim.errands)]
        if searches := [*filter(_is_to_look_up, claim.errands)]:
            try:
                settlement.found = await delivery.look_up(send, searches, claim.deadline)
            except Exception as error:  # The same as finding nothing.
                self._observer.fault(error)
            going = [errand for errand in going if errand.index not in settlement.found]
        if going:
            ended = await self._forward(send, going, claim.deadline, self._stop)
            heard, fault = ended.heard, ended.fault
            team, statuses = send.whose.team, set()
            for errand, outcome in zip(going, ended.outcomes, strict=True):
                settlement.outcomes[errand.index] = outcome
                statuses.add(outcome.status)
            if Status.SENT in statuses:
                guard.accepted(team)
            elif _strands_a_key(send, going, ended.outcomes) and guard.doubted(team, send):
                self._observer.outage(send.provider, team)
            if statuses != {Status.SENT}:
                await self._add_evidence(send, settlement)

        try:
            verdicts = settlement.verdicts(await self._settle(settlement))
        except asyncio.CancelledError:
            self._spawn(self._settle_later(settlement, send))
            raise
        except StoreError as error:
            # The caller still gets its answer, and the claim stands until this is on disk.
            self._observer.store_failed("record an answer", error)
            self._spawn(self._settle_later(settlement, send))
            return Report(settlement.verdicts(settlement.unconfirmed()), heard, fault)
        if lacking := _lacking_requests(send, verdicts):
            await self._keep_requests(send, lacking)
        return Report(verdicts, heard, fault)

    async def deliver_shielded(self, send: Send[H], claim: Claim, guard: OutageGuard) -> Report[H]:
        """`deliver` for a caller that may be cancelled. It goes on, and `idle` waits for it."""
        return await asyncio.shield(self._spawn(self.deliver(send, claim, guard)))

    async def give_up(self, records: Sequence[Record], why: str) -> None:
        """Ends the outbox's work on records that can no longer be sent as they were meant to be."""

        def decide(view: View) -> Decision[list[Record]]:
            put = [
                transitions.failed(record, Reason.NOT_CONFIGURED, why, view.now)
                if record.state is State.QUEUED
                else transitions.unscheduled(record)
                for record in (view.get(known.id) for known in records)
                if record and record.due_at is not None
            ]
            return Decision([record for record in put if record.state is State.FAILED], put)

        for record in await self._store.apply(change_of(records, decide)):
            self._observer.turned(record)

    async def postpone(self, records: Sequence[Record]) -> None:
        """Puts off the outbox's next try of records that this gateway cannot try."""

        def decide(view: View) -> Decision[None]:
            current = filter(None, (view.get(record.id) for record in records))
            return Decision(None, [transitions.rescheduled(record, view.now) for record in current])

        await self._store.apply(change_of(records, decide))

    async def prolong(self, records: Sequence[Record]) -> None:
        """Restarts the `ttl` of those of these records that are sent."""

        def decide(view: View) -> Decision[None]:
            current = filter(None, (view.get(record.id) for record in sent))
            still = [record for record in current if record.state is State.SENT]
            return Decision(None, [transitions.prolonged(record, view.now) for record in still])

        try:
            if sent := [record for record in records if record.state is State.SENT]:
                await self._store.apply(change_of(sent, decide))
        except StoreError as error:
            self._observer.store_failed("prolong a key", error)

    async def idle(self) -> None:
        """Returns once every shielded try has ended, and the store has taken every late write."""
        while self._work:
            await asyncio.wait(self._work)

    def stop_waiting(self) -> None:
        """Sends waiters home, and ends the pauses between retries."""
        self._stop.set()

    async def close(self) -> None:
        """Gives up on what is not settled. It will turn uncertain."""
        for task in self._work:
            task.cancel()
        await asyncio.gather(*self._work, return_exceptions=True)

    async def _wait(self, slot: bytes, seconds: float) -> None:
        settled = self._settled.setdefault(slot, asyncio.Event())
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await settled.wait()

    async def _add_evidence(self, send: Send[Any], settlement: Settlement) -> None:
        """Prepares what records in doubt will keep: their requests and the provider's answer."""
        leased, outcomes = settlement.claim.leased, settlement.outcomes
        telling = {
            index: outcome
            for index, outcome in outcomes.items()
            if outcome.status is Status.UNCERTAIN
            or (outcome.reason is Reason.REFUSED and index in leased and leased[index].schedule)
        }
        lacking = {
            index: (send.items[index], record)
            for index, record in leased.items()
            if index in telling and _lacks_request(send, send.items[index], record)
        }
        packed = await self._pack_for(send, [*lacking.values()])
        settlement.requests = dict(zip(lacking, packed.requests, strict=True))
        settlement.blobs = packed.blobs | evidence.shelve(telling.values())

    async def _settle(self, settlement: Settlement) -> Records:
        records: Records = {}
        for change in settlement.changes():
            settled = await self._apply(change)
            records |= settled.records
            for record in settled.turned:
                self._observer.turned(record)
            for record, outcome in settled.late:
                news = await self._store.apply(succession.late_answer(record, outcome))
                news.tell(self._observer)
            for record in settled.cleared:
                self._observer.settled(record)
            for slot in change.slots if self._settled else ():
                if event := self._settled.pop(slot, None):
                    event.set()
        return records

    async def _settle_later(self, settlement: Settlement, send: Send[Any] | None = None) -> None:
        # The requests follow apart, so that a large one cannot keep a state off a full disk.
        unkept = {blob for kept in settlement.requests.values() if kept for blob in kept.blobs}
        blobs = {blob: body for blob, body in settlement.blobs.items() if blob not in unkept}
        settlement, pause = replace(settlement, requests={}, blobs=blobs), _FIRST_REWRITE
        while True:
            try:
                records = await self._settle(settlement)
                break
            except StoreError:
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_REWRITE)
        if send and (lacking := _lacking_requests(send, settlement.verdicts(records))):
            await self._keep_requests(send, lacking)

    async def _keep_requests(self, send: Send[Any], lacking: Sequence[tuple[Item, Record]]) -> None:
        """Gives these records their items' requests."""
        records, packed = [record for _, record in lacking], await self._pack_for(send, lacking)

        def decide(view: View) -> Decision[None]:
            pairs = zip((view.get(record.id) for record in records), packed.requests, strict=True)
            return Decision(None, [transitions.keeping(r, kept) for r, kept in pairs if r and kept])

        try:
            if any(packed.requests):
                await self._store.apply(change_of(records, decide, packed.blobs))
        except StoreError as error:
            self._observer.store_failed("keep a payload", error)

    async def _pack_ahead(self, send: Send[Any]) -> dict[str, bytes]:
        """Gives the items their requests before the claim, so that no crash can lose them."""
        items = [item for item in send.items if item.key]
        whole = send.policy.outbox
        if not (items and (whole or send.policy.evidence == "payload")):
            return {}
        bindings = [binding(send.whose.team, item) for item in items]
        packed = await self._keeper.pack(send, items, bindings, whole=whole)
        for item, request in zip(items, packed.requests, strict=True):
            item.request = request
        return packed.blobs

    async def _pack_for(self, send: Send[Any], pairs: Sequence[tuple[Item, Record]]) -> Packed:
        items = [item for item, _ in pairs]
        bindings = [binding(record.team, record) for _, record in pairs]
        try:
            return (
                await self._keeper.pack(send, items, bindings, whole=False) if items else Packed()
            )
        except Exception as error:  # The record's state matters more than its request.
            self._observer.fault(error)
            return Packed([None] * len(items))

    async def _apply(self, change: Change[T]) -> T:
        began = time.perf_counter()
        try:
            return await self._store.apply(change)
        finally:
            self._observer.store_took(time.perf_counter() - began)

    def _spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = self._loop.create_task(work)
        self._work.add(task)
        task.add_done_callback(self._work.discard)
        return task


def _strands_a_key(send: Send[Any], errands: Sequence[Errand], outcomes: Sequence[Outcome]) -> bool:
    """Whether a first try has left a key held, with no way to recover."""
    return send.policy.on_uncertain == "hold" and any(
        outcome.status is Status.UNCERTAIN
        and errand.first
        and not delivery.is_recoverable(send.policy, errand, outcome)
        for errand, outcome in zip(errands, outcomes, strict=True)
    )


def _lacking_requests(send: Send[Any], verdicts: Sequence[Verdict]) -> list[tuple[Item, Record]]:
    """The uncertain records that have no request, as after a crash, and the items that have it."""
    lacking = []
    for index, verdict in enumerate(verdicts):
        item, record = send.items[index], verdict.record
        if record and record.state is State.UNCERTAIN and _lacks_request(send, item, record):
            lacking.append((item, record))
    return lacking


def _lacks_request(send: Send[Any], item: Item, record: Record) -> bool:
    wanted = send.policy.evidence == "payload" and transitions.takes_request(record)
    return wanted and item.is_message_of(record)
