"""The embedded store: one file, owned by one gateway.

Only the writer task touches the writing connection. Look-ups by key are a few microseconds, less
than a hop to a thread, so they run on the event loop; searches have a thread of their own.
"""

import math
import os
import sqlite3
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, closing, suppress
from functools import cache
from itertools import chain
from operator import methodcaller
from pathlib import Path
from types import NoneType
from typing import Any, Self, TypeVar

import aiosqlite

from gateway.store import audit, listing, rows, sqlite_file
from gateway.store.audit import AuditEntry, AuditSearch
from gateway.store.counts import Count, Sums, forget_sql, save_sql, sums_sql
from gateway.store.interface import Backlog, Change, Search, Store, StoreError, View
from gateway.store.record import Record
from gateway.store.screen import Screen
from gateway.store.scrubber import Scrubber
from gateway.store.writer import Group, Writer, Writes

T = TypeVar("T")
_Statement = tuple[str, Sequence[Any]]

# Rows go in sets, since every statement is a hop to the writing thread. The sets are small, since
# each size is a prepared statement of its own.
_ROWS_AT_ONCE = 64
_BUSY_TIMEOUT = 2.0
_SPARE_PAGES = 256
# One row with broken text must not fail the query that finds it.
_LENIENT_TEXT = methodcaller("decode", "utf-8", "replace")

# These change no value. Without them, binding one of these types searches for an adapter and
# raises an exception inside, with the GIL held; and most of a row is NULL.
sqlite3.register_adapter(NoneType, {None: None}.get)
sqlite3.register_adapter(bytes, bytes)
sqlite3.register_adapter(bool, int)

# Both the message ids and the order are there to keep a search in narrow indexes.
_DIALECT = listing.Dialect(
    "?{}",
    "instr",
    "+rowid IN (SELECT rowid FROM idempost_records INDEXED BY idempost_by_expiry WHERE {})",
    "ORDER BY created_at DESC",
)
_UNDER_SLOTS = f"""
    {rows.SELECT} WHERE live AND slot IN ({{0}})
    UNION ALL
    {rows.SELECT} WHERE {rows.SET_ASIDE} AND slot IN ({{0}})
    UNION ALL
    {rows.SELECT} WHERE (live OR {rows.SET_ASIDE}) AND alias IN ({{0}})
"""
_WITH_IDS = rows.SELECT + " WHERE id IN ({})"
_STAMPED = f"{rows.SELECT} WHERE id IN ({{0}}) OR stamp IN ({{0}})"
_END_HOLDS = """
    DELETE FROM idempost_holds
    WHERE name IN (SELECT name FROM idempost_holds WHERE ends_at <= ? LIMIT 100)
"""
_DELETE = "DELETE FROM idempost_records WHERE id IN ({})"
_BLOBS = "SELECT id, body FROM idempost_blobs WHERE id IN ({})"
_ADD_BLOBS = "INSERT OR IGNORE INTO idempost_blobs VALUES {}"
_ADD_USES = "INSERT OR IGNORE INTO idempost_blob_uses VALUES {}"
_END_USES = (
    "DELETE FROM idempost_blob_uses WHERE (record_id, blob_id) IN (SELECT * FROM (VALUES {}))"
)
_UPSERT = {
    whole: f"INSERT INTO idempost_records ({rows.COLUMN_LIST}) VALUES {{}}"
    f" {rows.on_conflict(whole=whole)}"
    for whole in (False, True)
}
_DELETE_EXPIRED = f"""
    DELETE FROM idempost_records WHERE rowid IN (
        SELECT rowid FROM idempost_records WHERE {rows.expired("?")} LIMIT ?
    )
"""
_WRITE_AUDIT = audit.WRITE.format("VALUES {}")
_OLD_AUDIT = "SELECT rowid FROM idempost_audit WHERE at <= ? LIMIT ?"


class SqliteStore(Store):
    exclusive = True

    def __init__(
        self,
        writing: aiosqlite.Connection,
        looking: sqlite3.Connection,
        searching: aiosqlite.Connection,
        descriptor: int,
        resources: AsyncExitStack,
        clock: Callable[[], float],
    ) -> None:
        self._writing, self._looking, self._searching = writing, looking, searching
        self._resources, self._clock = resources, clock
        self._writer = Writer(self._commit)
        self._scrubber = Scrubber(writing, self._writer, descriptor)
        self._screen = Screen(self._committed, self._writer)
        # As confirmed on disk. Their answers are about to come, and need not read them back.
        self._leased: dict[str, Record] = {}

    @classmethod
    async def open(cls, path: Path, clock: Callable[[], float] = time.time) -> Self:
        async with AsyncExitStack() as resources:
            try:
                resources.callback(os.close, sqlite_file.own(path))
                # Open for as long as the connections are, since closing it would drop their locks.
                resources.callback(os.close, descriptor := os.open(path, os.O_RDWR))
                writing = await resources.enter_async_context(
                    aiosqlite.connect(path, isolation_level=None, timeout=_BUSY_TIMEOUT)
                )
                await sqlite_file.prepare(writing, path)
                # Read-only, since some SQLite versions can lose commits if two connections write.
                uri = sqlite_file.read_only(path)
                looking = sqlite3.connect(uri, uri=True, timeout=0.1, cached_statements=256)
                resources.enter_context(closing(looking))
                searching = await resources.enter_async_context(aiosqlite.connect(uri, uri=True))
                looking.text_factory = searching.text_factory = _LENIENT_TEXT
            except (OSError, sqlite3.Error) as error:
                raise StoreError(str(error)) from error
            return cls(writing, looking, searching, descriptor, resources.pop_all(), clock)

    def apply(self, change: Change[T]) -> Awaitable[T]:
        return (self._screen if change.ids is None else self._writer).submit(change)

    def _committed(self, slots: Collection[bytes]) -> View:
        return View(self._records(_UNDER_SLOTS, slots), self._clock())

    async def _commit(self, group: Group) -> None:
        # Nothing else writes, so this read needs no transaction around it.
        found = self._records(_UNDER_SLOTS, group.slots - self._screen.empty)
        found += self._records(_WITH_IDS, group.ids.difference(self._leased))
        found += filter(None, [self._leased.pop(record_id, None) for record_id in group.ids])
        writes = group.decide(found, self._clock())
        for record_id in (*writes.deleted, *(record.id for record in writes.put)):
            self._leased.pop(record_id, None)
        try:
            await self._write(_statements(writes))
        finally:  # Only now: until the commit, the screen could still find these empty.
            self._screen.forget(group.slots, writes.put)
        self._leased |= {record.id: record for record in writes.put if record.lease}

    async def _write(self, statements: Sequence[_Statement]) -> None:
        if len(statements) > 1:  # One alone is its own transaction, in a third of the hops.
            statements = [("BEGIN IMMEDIATE", ()), *statements, ("COMMIT", ())]
        try:
            for sql, values in statements:
                await self._writing.execute_fetchall(sql, values)
        except sqlite3.OperationalError as error:  # Locked, full or broken, whatever was written.
            raise StoreError(str(error)) from error
        finally:
            if self._writing.in_transaction:
                await self._writing.rollback()

    async def get(self, record_id: str) -> Record | None:
        return next(iter(self._records(_WITH_IDS, [record_id])), None)

    async def stamped(self, stamps: Collection[str]) -> list[Record]:
        return [*{record.id: record for record in self._records(_STAMPED, stamps)}.values()]

    async def find(self, search: Search) -> list[Record]:
        sql, values = listing.page_sql(search, _DIALECT, repr(self._clock()))
        return rows.from_rows(await self._search(sql, values), self.on_damage)

    async def total(self, search: Search) -> int:
        ((total,),) = await self._search(*listing.total_sql(search, _DIALECT, repr(self._clock())))
        return int(total)

    async def senders(self, limit: int) -> list[tuple[str, str]]:
        return [*await self._search(listing.senders_sql(limit), ())]

    async def count(self) -> int:
        ((count,),) = await self._search(rows.COUNT, ())
        return int(count)

    async def backlog(self) -> list[Backlog]:
        found = await self._search(rows.BACKLOG, ())
        return [Backlog(kind, name, n, self._clock() - first) for kind, name, n, first in found]

    async def overdue(
        self, limit: int, *, every_lease: bool = False, alert_after: float = 0
    ) -> list[Record]:
        now = self._clock()
        times = (math.inf if every_lease else now, now, now - alert_after)
        found = await self._search(rows.overdue_sql("?1", "?2", "?3", limit), times)
        return rows.from_rows(found, self.on_damage)

    async def lanes(self) -> dict[str, float]:
        return {lane: due_at - self._clock() for lane, due_at in await self._search(rows.LANES, ())}

    async def due(
        self, lane: str, early: float, after: tuple[float, str], limit: int
    ) -> tuple[list[Record], float]:
        now = self._clock()
        found = await self._search(
            rows.due_sql("?{}".format, "?4", limit), (lane, *after, now + early)
        )
        return rows.from_rows(found, self.on_damage), now

    async def due_for_search(self, provider: str, limit: int) -> list[Record]:
        found = await self._search(rows.to_search_sql("?", "?", limit), (provider, self._clock()))
        return rows.from_rows(found, self.on_damage)

    async def hold(self, name: str, value: str, seconds: float) -> str:
        async def take() -> str:
            now = self._clock()
            taking = rows.hold_sql("?", "?", "?", "?"), (name, value, now + seconds, now)
            await self._write([(_END_HOLDS, (now,)), taking])
            return str(self._look("SELECT value FROM idempost_holds WHERE name = ?", [name])[0][0])

        return await self._writer.submit(take)

    async def waiting_bytes(self) -> int:
        ((size,),) = await self._search(rows.WAITING_BYTES, ())
        return int(size)

    async def delete_expired(self, limit: int) -> int:
        async def delete() -> int:
            async with self._writing.execute(_DELETE_EXPIRED, (self._clock(), limit)) as cursor:
                return cursor.rowcount

        # Looking first spares an idle gateway a write lock every second.
        due = self._look(
            "SELECT 1 FROM idempost_records WHERE expires_at <= ? LIMIT 1", [self._clock()]
        )
        return await self._writer.submit(delete) if due else 0

    async def sift(
        self, after: str, words: Sequence[str], limit: int
    ) -> tuple[list[Record], str | None]:
        end = next((row[0] for row in await self._search(rows.step_end_sql("?"), [after])), None)
        sql = rows.sift_sql("?{}".format, "instr", "CAST(answer_body AS TEXT)", len(words), limit)
        found = [*await self._search(sql, [after, end or rows.BEYOND_IDS, *words])]
        return rows.from_rows(found, self.on_damage), found[-1][0] if len(found) == limit else end

    async def scrub(self) -> str | None:
        return await self._scrubber.run()

    async def audit(self, search: AuditSearch) -> list[AuditEntry]:
        return [
            *map(AuditEntry._make, await self._search(*audit.search_sql(search, lambda _: "?")))
        ]

    async def trim_audit(self, age: float, limit: int) -> int:
        values = (self._clock() - age, limit)
        if old := self._look(_OLD_AUDIT, values):
            sql = f"DELETE FROM idempost_audit WHERE rowid IN ({_OLD_AUDIT})"
            await self._writer.submit(lambda: self._write([(sql, values)]))
        return len(old)

    async def blobs(self, ids: Collection[str]) -> dict[str, bytes]:
        return {
            blob: body
            for statement in _for_each_set(_BLOBS, ids)
            for blob, body in await self._search(*statement)
        }

    async def save_counts(self, counts: Sequence[Count]) -> None:
        statements = [*_for_rows(save_sql("VALUES {}"), counts), (forget_sql("?"), [self._clock()])]
        await self._writer.submit(lambda: self._write(statements))

    async def sums(self, sums: Sums) -> list[Sequence[Any]]:
        return [*await self._search(*sums_sql(sums, _DIALECT.placeholder))]

    async def check_writable(self) -> None:
        # Large enough to need new pages: a full disk still takes a write in place.
        probe = [
            "INSERT INTO idempost_readiness VALUES (zeroblob(16384))",
            "DELETE FROM idempost_readiness",
        ]
        await self._writer.submit(lambda: self._write([(sql, ()) for sql in probe]))

    async def tidy(self) -> bool:
        ((free, total),) = self._look("SELECT * FROM pragma_freelist_count, pragma_page_count", ())
        # New records will use a small surplus again, and moving pages is not free.
        surplus = bool(free > max(_SPARE_PAGES, total // 10)) and not self._scrubber.busy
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
        found = [row for statement in _for_each_set(sql, values) for row in self._look(*statement)]
        return rows.from_rows(found, self.on_damage)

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


def _statements(writes: Writes) -> list[_Statement]:
    return [
        *_for_rows(_ADD_BLOBS, writes.blobs),
        *_for_rows(_ADD_USES, writes.new_uses),
        *_for_each_set(_DELETE, writes.deleted),
        *_for_rows(_UPSERT[writes.whole_rows], [*map(rows.to_row, writes.put)]),
        *_for_rows(_END_USES, writes.ended_uses),
        *_for_rows(_WRITE_AUDIT, writes.audit.values()),
    ]


def _sets(values: Collection[T]) -> Iterator[list[T]]:
    listed = list(values)
    return (listed[n : n + _ROWS_AT_ONCE] for n in range(0, len(listed), _ROWS_AT_ONCE))


def _for_each_set(sql: str, values: Collection[Any]) -> list[_Statement]:
    return [(_with_marks(sql, len(some)), some) for some in _sets(values)]


def _for_rows(sql: str, values: Collection[Sequence[Any]]) -> list[_Statement]:
    return [
        (_with_rows(sql, len(some), len(some[0])), [*chain.from_iterable(some)])
        for some in (_sets(values) if values else ())
    ]


@cache
def _with_marks(sql: str, count: int) -> str:
    return sql.format(", ".join(f"?{n + 1}" for n in range(count)))


@cache
def _with_rows(sql: str, count: int, width: int) -> str:
    return sql.format(", ".join([f"({', '.join('?' * width)})"] * count))
