"""The way of a keyed request: claim, forward, settle."""

import asyncio
import time
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from gateway.ledger import attempts
from gateway.ledger.claims import Claim, Plan, Task
from gateway.ledger.outage import OutageGuard
from gateway.ledger.send import Observer, Send, Verdict
from gateway.ledger.settling import Settled, Settlement
from gateway.outcome import Fate, Outcome
from gateway.store.interface import Change, Store, StoreError
from gateway.store.record import Payload, State

T = TypeVar("T")

# A waiter is woken by its own gateway at once; it polls for what another gateway does.
_FIRST_POLL, _LONGEST_POLL = 0.05, 0.5
_FIRST_REWRITE, _LONGEST_REWRITE = 0.1, 2.0
# Each item's payload repeats the rest of its request, which may hold an attachment.
_MOST_PAYLOAD_BYTES = 128 << 20


class Ledger:
    def __init__(self, store: Store, observer: Observer) -> None:
        self._store, self._observer = store, observer
        self._loop = asyncio.get_running_loop()
        self._work: set[asyncio.Task[Any]] = set()
        self._settled: WeakValueDictionary[bytes, asyncio.Event] = WeakValueDictionary()
        self._stop = asyncio.Event()

    async def process(self, send: Send, guard: OutageGuard) -> list[Verdict]:
        """One verdict for each item. StoreError means that nothing was forwarded."""
        policy, team = send.policy, send.teams[0]
        wait = policy.timeout if policy.wait is None else policy.wait
        # The timeout counts from before the claim, so that it always ends inside the stored lease.
        began = self._loop.time()
        wait_ends, poll = began + (wait if policy.mode == "enforce" else 0), _FIRST_POLL
        while True:
            try:
                plan = await self._claim(send, guard.admit(team, send), patient=began < wait_ends)
                if plan.tasks:
                    # In a task of its own: with the claim on disk, nothing may cut the work short.
                    work = self._carry_out(send, plan, guard, began + policy.timeout)
                    return await asyncio.shield(self._spawn(work))
            finally:
                guard.leave(team, send)
            if plan.waiting_for is None:
                await self._keep_payloads(send, plan.verdicts)
                return plan.verdicts
            await self._wait(plan.waiting_for, min(poll, wait_ends - self._loop.time()))
            if send.abandoned() or self._stop.is_set():
                return plan.verdicts
            began, poll = self._loop.time(), min(2 * poll, _LONGEST_POLL)

    async def idle(self) -> None:
        """Returns once every claim has been settled, on disk."""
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

    async def _claim(self, send: Send, may_send: bool, *, patient: bool) -> Plan:
        claim = Claim(send, may_send=may_send, patient=patient)
        try:
            plan = await self._apply(claim.change())
        except (StoreError, asyncio.CancelledError):
            if (withdrawal := Settlement(claim.plan, {}, {})).claimed:
                self._spawn(self._settle_later(withdrawal))  # The claim may have landed.
            raise
        for record in plan.lapsed:
            self._observer.turned_uncertain(record)
        return plan

    async def _wait(self, slot: bytes, seconds: float) -> None:
        settled = self._settled.setdefault(slot, asyncio.Event())
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await settled.wait()

    async def _carry_out(
        self, send: Send, plan: Plan, guard: OutageGuard, deadline: float
    ) -> list[Verdict]:
        searches = [task for task in plan.tasks if task.look_up]
        found = await attempts.look_up(send, searches, deadline) if searches else {}
        outcomes: dict[int, Outcome] = {}
        if going := [task for task in plan.tasks if task.forward and task.index not in found]:
            ended = await attempts.forward(send, going, deadline, self._stop)
            outcomes = {task.index: outcome for task, outcome in zip(going, ended, strict=True)}
            self._tell_guard(send, guard, going, ended)

        settlement = Settlement(plan, outcomes, found)
        try:
            settled = await self._settle(settlement)
        except StoreError as error:
            # The caller still gets its answer, and the claim stands until this is on disk.
            self._observer.store_failed("record an answer", error)
            self._spawn(self._settle_later(settlement, send))
            return settlement.verdicts(settlement.unconfirmed())
        verdicts = settlement.verdicts(settled)
        await self._keep_payloads(send, verdicts)
        return verdicts

    def _tell_guard(
        self, send: Send, guard: OutageGuard, tasks: Sequence[Task], outcomes: Sequence[Outcome]
    ) -> None:
        team = send.teams[0]
        if Fate.ACCEPTED in [outcome.fate for outcome in outcomes]:
            guard.accepted(team)
            return
        stranded = send.policy.on_uncertain == "hold" and any(
            outcome.fate is Fate.UNKNOWN and task.first and not task.remembered
            for task, outcome in zip(tasks, outcomes, strict=True)
        )
        if guard.failed(team, send, stranded=stranded):
            self._observer.outage(send.provider, team)

    async def _settle(self, settlement: Settlement) -> Settled:
        if not settlement.claimed:
            return Settled()
        change = settlement.change()
        settled = await self._apply(change)
        for record in settled.turned_uncertain:
            self._observer.turned_uncertain(record)
        if self._settled:
            for slot in change.slots:
                if event := self._settled.pop(slot, None):
                    event.set()
        return settled

    async def _settle_later(self, settlement: Settlement, send: Send | None = None) -> None:
        pause = _FIRST_REWRITE
        while True:
            try:
                settled = await self._settle(settlement)
                break
            except StoreError:
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_REWRITE)
        if send:
            await self._keep_payloads(send, settlement.verdicts(settled))

    async def _keep_payloads(self, send: Send, verdicts: Sequence[Verdict]) -> None:
        """In a write of its own, so that a large one can never keep a state off the disk."""
        doubtful = {}
        for index, verdict in enumerate(verdicts):
            record, item = verdict.record, send.items[index]
            if (
                record
                and record.state is State.UNCERTAIN
                and record.fingerprint == item.fingerprint
            ):
                doubtful[record.id] = item
        if not doubtful or send.policy.evidence != "payload":
            return
        try:
            payloads: dict[str, Payload] = {}
            size = 0
            for record_id in doubtful.keys() - await self._store.with_payload(doubtful):
                if size < _MOST_PAYLOAD_BYTES and (payload := send.payload(doubtful[record_id])):
                    payloads[record_id] = payload
                    size += len(payload.body)
            if payloads:
                await self._store.keep_payloads(payloads)
        except StoreError as error:
            self._observer.store_failed("keep a payload", error)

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
