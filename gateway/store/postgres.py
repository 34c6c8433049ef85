"""The shared store. Any number of gateways may use one database.

A change holds a transaction-level lock on each of its keys, and reads the database's clock.
Behind a pooler nothing outlives a transaction, so PgBouncer's transaction mode works.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Collection, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from gateway.store import audit, formats, listing, rows
from gateway.store.audit import AuditEntry, AuditSearch
from gateway.store.counts import Count, Sums, forget_sql, save_sql, sums_sql
from gateway.store.interface import Backlog, Change, Search, Store, StoreError
from gateway.store.postgres_pool import Connection, Pool
from gateway.store.record import Record
from gateway.store.writer import Group, Writer, Writes

T = TypeVar("T")

_CALL_SECONDS = 4.0
_SEARCH_SECONDS = 15.0
_MIGRATION_SECONDS = 600.0
_SLOWEST_BYTES_PER_SECOND = 5e6
_SIDE_CONNECTIONS = 4  # Beside the writer's.

_LOCK_CLASS = 0x69646D70  # "idmp"
_MIGRATION_LOCK = -1
# Keys share locks, or a large batch would overflow the server's lock table.
_LOCKS = 2048

_NOW = "extract(epoch FROM statement_timestamp())::float8"
_DIALECT = listing.Dialect("${}", "strpos", "{}")
# A gateway that freezes in a transaction must not keep the others waiting for its locks. A
# setting stricter than `on`, such as remote_apply, is left alone.
_BEGIN = """
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL statement_timeout = {milliseconds};
    SET LOCAL idle_in_transaction_session_timeout = {idle_milliseconds};
    SELECT set_config('synchronous_commit', 'on', true)
    WHERE current_setting('synchronous_commit') = 'off';
    SELECT count(pg_advisory_xact_lock({lock_class}, n)) FROM unnest(ARRAY{locks}::int[]) n;
"""
_READ = f"""
    SELECT {rows.READ_LIST}, now FROM (SELECT {_NOW} AS now) clock
    LEFT JOIN idempost_records
    ON (live AND slot = ANY($1::bytea[])) OR ({rows.SET_ASIDE} AND slot = ANY($1))
    OR ((live OR {rows.SET_ASIDE}) AND alias = ANY($1)) OR id = ANY($2::text[])
"""
_ARRAYS = ", ".join(f"${n}::{kind}[]" for n, kind in enumerate(rows.COLUMNS.values(), 1))
_UPSERT = f"""
    INSERT INTO idempost_records ({rows.COLUMN_LIST}) SELECT * FROM unnest({_ARRAYS})
    {rows.on_conflict()}
"""
_DELETE_EXPIRED = f"""
    DELETE FROM idempost_records WHERE id = ANY(ARRAY(
        SELECT id FROM idempost_records
        WHERE {rows.expired(_NOW)}
        ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED
    ))
"""
_HOLD = rows.hold_sql("$1", "$2", f"{_NOW} + $3", _NOW)
_END_HOLDS = f"""
    DELETE FROM idempost_holds WHERE name = ANY(ARRAY(
        SELECT name FROM idempost_holds WHERE ends_at <= {_NOW} LIMIT 100 FOR UPDATE SKIP LOCKED
    ))
"""
_COUNTS = "$1::int8[], $2::text[], $3::text[], $4::text[], $5::text[], $6::int8[]"
_SAVE_COUNTS = save_sql(f"SELECT * FROM unnest({_COUNTS})")
_DELETE = "DELETE FROM idempost_records WHERE id = ANY($1)"
_ADD_BLOB = "INSERT INTO idempost_blobs VALUES ($1, $2) ON CONFLICT DO NOTHING"
_USES = "SELECT * FROM unnest($1::text[], $2::text[])"
_ADD_USES = f"INSERT INTO idempost_blob_uses {_USES} ON CONFLICT DO NOTHING"
_END_USES = f"DELETE FROM idempost_blob_uses WHERE (record_id, blob_id) IN ({_USES})"
# Under some locales, the lower case of I is not i.
_ANSWER_TEXT = "encode(answer_body, 'escape') COLLATE \"C\""
_WRITE_AUDIT = audit.WRITE.format("VALUES ($1, $2, $3, $4, $5, $6, $7, $8)")
_TRIM_AUDIT = f"""
    DELETE FROM idempost_audit WHERE id = ANY(ARRAY(
        SELECT id FROM idempost_audit WHERE at <= {_NOW} - $1
        ORDER BY at LIMIT $2 FOR UPDATE SKIP LOCKED
    ))
"""


class PostgresStore(Store):
    exclusive = False

    def __init__(self, url: str) -> None:
        self._pool = Pool(url)
        self._side_connections = asyncio.Semaphore(_SIDE_CONNECTIONS)
        self._writer = Writer(self._commit)
        self._migrated = False

    async def migrate(self) -> None:
        """Safe when several gateways start at once: one works, and the others find it done."""
        async with self._pool.connection(_CALL_SECONDS) as connection:
            if not formats.pending("postgres", await _format(connection)):
                self._migrated = True
                return
        async with self._pool.connection(_MIGRATION_SECONDS) as connection:
            await connection.execute(_begin({_MIGRATION_LOCK}, _MIGRATION_SECONDS))
            await connection.execute("CREATE TABLE IF NOT EXISTS idempost_format (version int)")
            for number, script in formats.pending("postgres", await _format(connection)):
                await connection.execute(f"{script}; INSERT INTO idempost_format VALUES ({number})")
            await connection.execute("COMMIT")
        self._migrated = True

    def apply(self, change: Change[T]) -> Awaitable[T]:
        return self._writer.submit(change)

    async def _commit(self, group: Group) -> None:
        seconds = _CALL_SECONDS + sum(map(len, group.blobs.values())) / _SLOWEST_BYTES_PER_SECOND
        async with self._transaction(group.locks, seconds) as connection:
            found = await connection.run_often(_READ, group.slots, group.ids)
            records = self._records([row[:-1] for row in found if row["id"] is not None])
            await _write(connection, group.decide(records, found[0]["now"]))

    async def get(self, record_id: str) -> Record | None:
        found = await self._fetch(f"{rows.SELECT} WHERE id = $1", record_id)
        return next(iter(self._records(found)), None)

    async def stamped(self, stamps: Collection[str]) -> list[Record]:
        sql = f"{rows.SELECT} WHERE id = ANY($1) OR stamp = ANY($1)"
        return self._records(await self._fetch(sql, list(stamps)))

    async def find(self, search: Search) -> list[Record]:
        sql, values = listing.page_sql(search, _DIALECT, _NOW)
        return self._records(await self._fetch(sql, *values, seconds=_SEARCH_SECONDS))

    async def total(self, search: Search) -> int:
        sql, values = listing.total_sql(search, _DIALECT, _NOW)
        ((total,),) = await self._fetch(sql, *values, seconds=_SEARCH_SECONDS)
        return int(total)

    async def senders(self, limit: int) -> list[tuple[str, str]]:
        return [*map(tuple, await self._fetch(listing.senders_sql(limit), seconds=_SEARCH_SECONDS))]

    async def count(self) -> int:
        ((count,),) = await self._fetch(rows.COUNT, seconds=_SEARCH_SECONDS)
        return int(count)

    async def backlog(self) -> list[Backlog]:
        sql = f"SELECT kind, provider, count, {_NOW} - min FROM ({rows.BACKLOG}) backlog"
        return [*map(Backlog._make, await self._fetch(sql))]

    async def overdue(
        self, limit: int, *, every_lease: bool = False, alert_after: float = 0
    ) -> list[Record]:
        sql = rows.overdue_sql("'infinity'" if every_lease else _NOW, _NOW, f"{_NOW} - $1", limit)
        return self._records(await self._fetch(sql, alert_after))

    async def lanes(self) -> dict[str, float]:
        return dict(await self._fetch(f"SELECT name, due_at - {_NOW} FROM ({rows.LANES}) waiting"))

    async def due(
        self, lane: str, early: float, after: tuple[float, str], limit: int
    ) -> tuple[list[Record], float]:
        page = rows.due_sql("${}".format, f"{_NOW} + $4", limit)
        found = await self._fetch(f"SELECT *, {_NOW} FROM ({page}) page", lane, *after, early)
        return self._records([row[:-1] for row in found]), found[0][-1] if found else 0

    async def due_for_search(self, provider: str, limit: int) -> list[Record]:
        return self._records(await self._fetch(rows.to_search_sql("$1", _NOW, limit), provider))

    async def hold(self, name: str, value: str, seconds: float) -> str:
        async with self._side(_CALL_SECONDS), self._transaction((), _CALL_SECONDS) as connection:
            await connection.execute(_HOLD, name, value, seconds)
            await connection.execute(_END_HOLDS)
            held = await connection.fetchval(
                "SELECT value FROM idempost_holds WHERE name = $1", name
            )
        return str(held)

    async def waiting_bytes(self) -> int:
        ((size,),) = await self._fetch(rows.WAITING_BYTES, seconds=_SEARCH_SECONDS)
        return int(size)

    async def delete_expired(self, limit: int) -> int:
        async with self._side(_CALL_SECONDS), self._connection(_CALL_SECONDS) as connection:
            status = await connection.execute(_DELETE_EXPIRED, limit)
        return int(status.removeprefix("DELETE "))

    async def sift(
        self, after: str, words: Sequence[str], limit: int
    ) -> tuple[list[Record], str | None]:
        end = next((row[0] for row in await self._fetch(rows.step_end_sql("$1"), after)), None)
        sql = rows.sift_sql("${}".format, "strpos", _ANSWER_TEXT, len(words), limit)
        found = await self._fetch(sql, after, end or rows.BEYOND_IDS, *words)
        return self._records(found), found[-1][0] if len(found) == limit else end

    async def scrub(self) -> str | None:
        return None  # Its files are the server's.

    async def audit(self, search: AuditSearch) -> list[AuditEntry]:
        sql, values = audit.search_sql(search, "${}".format)
        return [*map(AuditEntry._make, await self._fetch(sql, *values, seconds=_SEARCH_SECONDS))]

    async def trim_audit(self, age: float, limit: int) -> int:
        async with self._side(_CALL_SECONDS), self._connection(_CALL_SECONDS) as connection:
            status = await connection.execute(_TRIM_AUDIT, age, limit)
        return int(status.removeprefix("DELETE "))

    async def blobs(self, ids: Collection[str]) -> dict[str, bytes]:
        sql = "SELECT id, body FROM idempost_blobs WHERE id = ANY($1)"
        return dict(await self._fetch(sql, list(ids), seconds=_SEARCH_SECONDS)) if ids else {}

    async def save_counts(self, counts: Sequence[Count]) -> None:
        await self._fetch(_SAVE_COUNTS, *zip(*counts, strict=True))
        await self._fetch(forget_sql(_NOW))

    async def sums(self, sums: Sums) -> list[Sequence[Any]]:
        sql, values = sums_sql(sums, _DIALECT.placeholder)
        return [*map(tuple, await self._fetch(sql, *values, seconds=_SEARCH_SECONDS))]

    async def check_writable(self) -> None:
        async with self._side(_CALL_SECONDS), self._transaction((), _CALL_SECONDS) as connection:
            await connection.execute(
                "INSERT INTO idempost_readiness VALUES (NULL); DELETE FROM idempost_readiness"
            )

    async def tidy(self) -> bool:
        return False  # Autovacuum does it.

    async def close(self) -> None:
        await self._writer.close()
        await self._pool.close()

    def _records(self, found: list[Any]) -> list[Record]:
        return rows.from_rows(found, self.on_damage)

    async def _fetch(self, sql: str, *values: Any, seconds: float = _CALL_SECONDS) -> list[Any]:
        async with self._side(seconds), self._connection(seconds) as connection:
            return await connection.fetch(sql, *values)

    @asynccontextmanager
    async def _transaction(
        self, slots: Collection[bytes], seconds: float
    ) -> AsyncIterator[Connection]:
        locks = {int.from_bytes(slot[:2]) % _LOCKS for slot in slots}
        async with self._connection(seconds) as connection:
            await connection.execute(_begin(locks, seconds))
            yield connection
            await connection.execute("COMMIT")

    @asynccontextmanager
    async def _connection(self, seconds: float) -> AsyncIterator[Connection]:
        if not self._migrated:  # The gateway started during an outage.
            await self.migrate()
        async with self._pool.connection(seconds) as connection:
            yield connection

    @asynccontextmanager
    async def _side(self, seconds: float) -> AsyncIterator[None]:
        """A turn at the few connections that are not the writer's."""
        try:
            async with asyncio.timeout(seconds):  # `wait_for` can swallow a cancellation.
                await self._side_connections.acquire()
        except TimeoutError:
            raise StoreError(f"no free connection to PostgreSQL within {seconds:g} s") from None
        try:
            yield
        finally:
            self._side_connections.release()


async def _write(connection: Connection, writes: Writes) -> None:
    if writes.blobs:
        await connection.executemany(_ADD_BLOB, writes.blobs)
    if writes.audit:
        await connection.executemany(_WRITE_AUDIT, [*writes.audit.values()])
    for sql, values in (
        (_ADD_USES, writes.new_uses),
        (_DELETE, [(record_id,) for record_id in writes.deleted]),
        (_UPSERT, [*map(rows.to_row, writes.put)]),
        (_END_USES, writes.ended_uses),
    ):
        if values:
            await connection.run_often(sql, *zip(*values, strict=True))


def _begin(locks: set[int], seconds: float) -> str:
    return _BEGIN.format(
        milliseconds=int(seconds * 1000),
        idle_milliseconds=int(seconds * 1000) - 1000,
        lock_class=_LOCK_CLASS,
        locks=sorted(locks),  # In one order everywhere, so that two batches cannot deadlock.
    )


async def _format(connection: Connection) -> int:
    if await connection.fetchval("SELECT to_regclass('idempost_format')::text") is None:
        return 0
    return int(await connection.fetchval("SELECT coalesce(max(version), 0) FROM idempost_format"))
