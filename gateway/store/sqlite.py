"""The embedded store: one file, owned by one gateway.

Only the writer task touches the writing connection. Look-ups by key are a few microseconds, less
than a hop to a thread, so they run on the event loop; searches have a thread of their own.
"""

import asyncio
import math
import os
import sqlite3
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, closing, suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, Self, TypeVar

import aiosqlite

from gateway.store import rows, sqlite_file
from gateway.store.interface import Backlog, Change, Search, Store, StoreError, View
from gateway.store.record import Payload, Record
from gateway.store.screen import Screen
from gateway.store.writer import Group, Writer

T = TypeVar("T")
_Statement = tuple[str, Sequence[Any]]

# Rows go in sets, since every statement is a hop to the writing thread. The sets are small, since
# each size is a prepared statement of its own.
_ROWS_AT_ONCE = 64
_BUSY_TIMEOUT = 2.0
_SPARE_PAGES = 256

_LIVE_IN_SLOTS = rows.SELECT + " WHERE live AND slot IN ({})"
_WITH_IDS = rows.SELECT + " WHERE id IN ({})"
_DELETE = "DELETE FROM idempost_records WHERE id IN ({})"
_HAVING_PAYLOADS = "SELECT record_id FROM idempost_payloads WHERE record_id IN ({})"
_OVERDUE = f"""
    {rows.SELECT} WHERE lease_ends <= ?
    UNION ALL
    {rows.SELECT} WHERE expires_at <= ? AND state = 'uncertain' AND lease_ends IS NULL
    LIMIT ?
"""
_DELETE_EXPIRED = """
    DELETE FROM idempost_records WHERE rowid IN (
        SELECT rowid FROM idempost_records
        WHERE expires_at <= ? AND state <> 'uncertain' AND lease_ends IS NULL LIMIT ?
    )
"""
_KEEP_PAYLOAD = """
    INSERT OR IGNORE INTO idempost_payloads (record_id, head, body)
    SELECT id, ?, ? FROM idempost_records WHERE id = ? AND state IN ('uncertain', 'released')
"""


class SqliteStore(Store):
    exclusive = True

    def __init__(
        self,
        writing: aiosqlite.Connection,
        looking: sqlite3.Connection,
        searching: aiosqlite.Connection,
        resources: AsyncExitStack,
        clock: Callable[[], float],
    ) -> None:
        self._writing, self._looking, self._searching = writing, looking, searching
        self._resources, self._clock = resources, clock
        self._writer = Writer(self._commit)
        self._screen = Screen(self._committed, self._writer)
        # As confirmed on disk. Their answers are about to come, and need not read them back.
        self._leased: dict[str, Record] = {}

    @classmethod
    async def open(cls, path: Path, clock: Callable[[], float] = time.time) -> Self:
        async with AsyncExitStack() as resources:
            try:
                resources.callback(os.close, sqlite_file.own(path))
                writing = await resources.enter_async_context(
                    aiosqlite.connect(path, isolation_level=None, timeout=_BUSY_TIMEOUT)
                )
                await sqlite_file.prepare(writing, path)
                # Read-only, since some SQLite versions can lose commits if two connections write.
                uri = sqlite_file.read_only(path)
                looking = sqlite3.connect(uri, uri=True, timeout=0.1, cached_statements=256)
                resources.enter_context(closing(looking))
                searching = await resources.enter_async_context(aiosqlite.connect(uri, uri=True))
            except (OSError, sqlite3.Error) as error:
                raise StoreError(str(error)) from error
            return cls(writing, looking, searching, resources.pop_all(), clock)

    def apply(self, change: Change[T]) -> Awaitable[T]:
        if change.ids is not None:
            return self._writer.submit(change)
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._screen.add(change, future)
        return future

    def _committed(self, slots: Collection[bytes]) -> View:
        return View(self._records(_LIVE_IN_SLOTS, slots), self._clock())

    async def _commit(self, group: Group) -> None:
        # Nothing else writes, so this read needs no transaction around it.
        found = self._records(_LIVE_IN_SLOTS, group.slots)
        found += self._records(_WITH_IDS, group.ids.difference(self._leased))
        found += filter(None, [self._leased.pop(record_id, None) for record_id in group.ids])
        put, deleted = group.decide(found, self._clock())
        for record_id in (*deleted, *(record.id for record in put)):
            self._leased.pop(record_id, None)
        statements: list[_Statement] = [*_for_each_set(_DELETE, deleted)]
        for some in _sets(put):
            sql = _upsert(len(some), all_live=all(record.live for record in some))
            statements.append((sql, [*chain.from_iterable(map(rows.to_row, some))]))
        await self._write(statements)
        self._leased |= {record.id: record for record in put if record.lease}

    async def _write(self, statements: Sequence[_Statement]) -> None:
        if len(statements) > 1:  # One alone is its own transaction, in a third of the hops.
            statements = [("BEGIN IMMEDIATE", ()), *statements, ("COMMIT", ())]
        try:
            for sql, values in statements:
                await self._writing.execute_fetchall(sql, values)
        finally:
            if self._writing.in_transaction:
                await self._writing.rollback()

    async def get(self, record_id: str) -> Record | None:
        return next(iter(self._records(_WITH_IDS, [record_id])), None)

    async def find(self, search: Search) -> list[Record]:
        sql, values = rows.search_sql(search, lambda _: "?", repr(self._clock()), "instr")
        return [rows.from_row(row) for row in await self._search(sql, values)]

    async def count(self) -> int:
        ((count,),) = await self._search(rows.COUNT, ())
        return int(count)

    async def backlog(self) -> list[Backlog]:
        found = await self._search(rows.BACKLOG, ())
        return [Backlog(provider, count, self._clock() - first) for provider, count, first in found]

    async def overdue(self, limit: int, *, every_lease: bool = False) -> list[Record]:
        now = self._clock()
        found = await self._search(_OVERDUE, (math.inf if every_lease else now, now, limit))
        return [rows.from_row(row) for row in found]

    async def delete_expired(self, limit: int) -> int:
        async def delete() -> int:
            async with self._writing.execute(_DELETE_EXPIRED, (self._clock(), limit)) as cursor:
                return cursor.rowcount

        # Looking first spares an idle gateway a write lock every second.
        due = self._look(
            "SELECT 1 FROM idempost_records WHERE expires_at <= ? LIMIT 1", [self._clock()]
        )
        return await self._writer.submit(delete) if due else 0

    async def keep_payloads(self, payloads: Mapping[str, Payload]) -> None:
        statements = [(_KEEP_PAYLOAD, (*payload, owner)) for owner, payload in payloads.items()]
        await self._writer.submit(lambda: self._write(statements))

    async def payload(self, record_id: str) -> Payload | None:
        sql = "SELECT head, body FROM idempost_payloads WHERE record_id = ?"
        return next(map(Payload._make, await self._search(sql, [record_id])), None)

    async def with_payload(self, record_ids: Collection[str]) -> set[str]:
        statements = _for_each_set(_HAVING_PAYLOADS, record_ids)
        return {owner for statement in statements for (owner,) in self._look(*statement)}

    async def check_writable(self) -> None:
        # Large enough to need new pages: a full disk still takes a write in place.
        probe = [
            "INSERT INTO idempost_probe VALUES (zeroblob(16384))",
            "DELETE FROM idempost_probe",
        ]
        await self._writer.submit(lambda: self._write([(sql, ()) for sql in probe]))

    async def tidy(self) -> bool:
        ((free, total),) = self._look("SELECT * FROM pragma_freelist_count, pragma_page_count", ())
        # New records will use a small surplus again, and moving pages is not free.
        surplus = bool(free > max(_SPARE_PAGES, total // 10))
        vacuum = f"PRAGMA incremental_vacuum({_SPARE_PAGES});" if surplus else ""
        # The checkpoint lets the file shrink, and lets a log that filled its disk start over.
        script = f"{vacuum} PRAGMA wal_checkpoint(PASSIVE);"
        await self._writer.submit(lambda: self._writing.executescript(script))
        return surplus

    async def close(self) -> None:
        await self._writer.close()
        with suppress(sqlite3.Error):
            await self._resources.aclose()

    def _records(self, sql: str, values: Collection[Any]) -> list[Record]:
        return [
            rows.from_row(row)
            for statement in _for_each_set(sql, values)
            for row in self._look(*statement)
        ]

    def _look(self, sql: str, values: Sequence[Any]) -> list[Any]:
        try:
            return self._looking.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise StoreError(str(error)) from error

    async def _search(self, sql: str, values: Sequence[Any]) -> Iterable[Any]:
        try:
            return await self._searching.execute_fetchall(sql, values)
        except sqlite3.Error as error:
            raise StoreError(str(error)) from error


def _sets(values: Collection[T]) -> Iterator[list[T]]:
    listed = list(values)
    return (listed[n : n + _ROWS_AT_ONCE] for n in range(0, len(listed), _ROWS_AT_ONCE))


def _for_each_set(sql: str, values: Collection[Any]) -> list[_Statement]:
    return [(_with_marks(sql, len(some)), some) for some in _sets(values)]


@cache
def _with_marks(sql: str, count: int) -> str:
    return sql.format(", ".join("?" * count))


@cache
def _upsert(count: int, *, all_live: bool) -> str:
    values = ", ".join([_with_marks("({})", len(rows.COLUMNS))] * count)
    update = rows.on_conflict(all_live=all_live)
    return f"INSERT INTO idempost_records ({rows.COLUMN_LIST}) VALUES {values} {update}"
