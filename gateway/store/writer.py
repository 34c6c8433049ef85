"""The one task that writes. Whatever queues up during a commit shares the next, and its sync."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeVar

from gateway.store.interface import Change, StoreError, View
from gateway.store.record import Record

T = TypeVar("T")

# How long a caller waits for its turn and its commit together.
PATIENCE = 5.0
_LARGEST_GROUP = 500
_SMALLEST_WAVE = 8


@dataclass(slots=True)
class _Job:
    work: Change[Any] | Callable[[], Awaitable[Any]]
    future: asyncio.Future[Any]
    deadline: float


class Group:
    """Changes that share a transaction. Each sees what the ones before it wrote."""

    def __init__(self) -> None:
        self.locks: set[bytes] = set()
        self.slots: set[bytes] = set()  # Whose live records to read.
        self.ids: set[str] = set()
        self._changes: list[tuple[Change[Any], asyncio.Future[Any]]] = []
        self._results: list[tuple[asyncio.Future[Any], Any]] = []

    def add(self, change: Change[Any], future: asyncio.Future[Any]) -> None:
        self._changes.append((change, future))
        self.locks.update(change.slots)
        if change.ids is None:
            self.slots.update(change.slots)
        else:
            self.ids.update(change.ids)

    def decide(self, records: Iterable[Record], now: float) -> tuple[list[Record], list[str]]:
        """The records to write, in order, and the ids to delete before them."""
        view = View(records, now)
        put: dict[str, Record] = {}
        deleted: list[str] = []
        for change, future in self._changes:
            if future.done():  # Its caller was told that it failed, so it must not happen now.
                continue
            try:
                decision = change.decide(view)
            except Exception as error:
                future.set_exception(error)
                continue
            for record in decision.delete:
                view.delete(record)
                put.pop(record.id, None)
                deleted.append(record.id)
            for record in decision.put:
                view.put(record)
                put[record.id] = record
            self._results.append((future, decision.result))
        return list(put.values()), deleted

    def confirm(self) -> None:
        for future, result in self._results:
            if not future.done():
                future.set_result(result)

    def fail(self, error: Exception) -> None:
        for _, future in self._changes:
            _fail(future, error)


class Writer:
    def __init__(self, commit: Callable[[Group], Awaitable[None]]) -> None:
        self._commit = commit
        self._queue: deque[_Job] = deque()
        self._running: list[_Job] = []
        self._wake = asyncio.Event()
        self._closing = False
        self._loop = asyncio.get_running_loop()
        self._watchdog: asyncio.TimerHandle | None = None  # One timer, and not one for each job.
        self._task = asyncio.create_task(self._run(), name="store writer")

    def submit(self, work: Change[T] | Callable[[], Awaitable[T]]) -> asyncio.Future[T]:
        """A change joins a group. Other work runs alone, between two groups."""
        future: asyncio.Future[T] = self._loop.create_future()
        self.add(work, future)
        return future

    def add(self, work: Change[T] | Callable[[], Awaitable[T]], future: asyncio.Future[T]) -> None:
        if self._closing:
            future.set_exception(StoreError("the store is closed"))
            return
        self._queue.append(_Job(work, future, self._loop.time() + PATIENCE))
        self._wake.set()
        self._watchdog = self._watchdog or self._loop.call_later(PATIENCE, self._give_up)

    async def close(self) -> None:
        self._closing = True
        self._wake.set()
        await self._task
        if self._watchdog:
            self._watchdog.cancel()

    async def _run(self) -> None:
        most = _LARGEST_GROUP
        while self._queue or not self._closing:
            if not self._queue:
                self._wake.clear()
                await self._wake.wait()
                # If all requests shared one commit, they would go on in lockstep, and the event
                # loop would idle through every sync. In two waves, one runs while the other waits.
                most = max(_SMALLEST_WAVE, min(len(self._queue) // 2, _LARGEST_GROUP))
            elif self._queue[0].future.done():
                self._queue.popleft()
            elif isinstance(work := self._queue[0].work, Change):
                await self._run_group(most)
                most = _LARGEST_GROUP
            else:
                await _run_alone(work, self._start_next())
            self._running.clear()

    async def _run_group(self, most: int) -> None:
        group, queue = Group(), self._queue
        for _ in range(min(len(queue), most)):
            if not isinstance(change := queue[0].work, Change):
                break
            group.add(change, self._start_next())
        try:
            await self._commit(group)
        except Exception as error:
            group.fail(error)
        else:
            group.confirm()

    def _start_next(self) -> asyncio.Future[Any]:
        self._running.append(job := self._queue.popleft())
        return job.future

    def _give_up(self) -> None:
        self._watchdog = None
        for job in chain(self._running, self._queue):  # Oldest first.
            if job.deadline > self._loop.time():
                self._watchdog = self._loop.call_at(job.deadline, self._give_up)
                return
            _fail(job.future, TimeoutError(f"no answer from the store within {PATIENCE:g} s"))


async def _run_alone(work: Callable[[], Awaitable[T]], future: asyncio.Future[T]) -> None:
    try:
        result = await work()
    except Exception as error:
        _fail(future, error)
    else:
        if not future.done():
            future.set_result(result)


def _fail(future: asyncio.Future[Any], cause: Exception) -> None:
    """Whatever went wrong, the caller must treat its write as unconfirmed."""
    if not future.done():
        error = StoreError(str(cause) or type(cause).__name__)
        error.__cause__ = cause
        future.set_exception(error)
