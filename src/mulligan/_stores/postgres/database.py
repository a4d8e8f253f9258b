"""Connections, transactions and deadlines on PostgreSQL."""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from typing import Any, Literal, NamedTuple
from weakref import WeakSet

import psycopg

from mulligan._contracts.queries import Finding
from mulligan._core.errors import ConfigurationError
from mulligan._core.failures.redaction import mask_url
from mulligan._stores.postgres import server_settings
from mulligan._stores.postgres.connection import Connection, NoAnswer, parse_url
from mulligan._stores.postgres.diagnosis import check, explain
from mulligan._stores.postgres.listener import listening
from mulligan._stores.postgres.session import (
    PostgresSession,
    in_schema,
    qualify,
    reading_clock_once,
    translate_insert,
)
from mulligan._stores.sql.database import (
    DEADLINE,
    STORE_ID,
    Batch,
    Clock,
    Database,
    Mode,
    Row,
    Session,
    Statement,
    Statements,
    WakeupThrottle,
)
from mulligan._stores.sql.floors import Floors
from mulligan._stores.sql.pool import Pool

_POOL_SIZE = 4
_MIGRATION_LOCK = int.from_bytes(b"mulligan")  # the key of an advisory lock
_BULK_DEADLINE = 120.0
_MIGRATION_DEADLINE = 3600.0
_PIN_CHECK_INTERVAL = 1.0
# A host name cannot tell servers apart, with poolers and proxies in between. Their starting times can.
_IDENTITY = """SELECT CAST(current_database() AS text),
                      CAST(date_part('epoch', pg_postmaster_start_time()) * 1000000 AS bigint)"""
_TABLE_OID = "CAST(CAST(to_regclass('mulligan.jobs') AS oid) AS bigint)"

_MISSING = (psycopg.errors.UndefinedTable, psycopg.errors.InvalidSchemaName)


class _Identity(NamedTuple):
    """What tells one database from every other."""

    database: str
    server_started_at: int


class _Pin(NamedTuple):
    """The id of a store, and that of its jobs table, which a dump and restore changes."""

    store_id: str
    table_oid: int


@lru_cache(maxsize=64)
def _insert_checked_against_table(table_oid: int, insert: str) -> str:
    """An INSERT with RETURNING, made to divide by zero in any other table. That check needs no query."""
    return f"{insert}, 1 / CAST(tableoid = {table_oid} AS integer)"


@lru_cache(maxsize=16)
def _skipping_sync(sql: str) -> str:
    """A statement that ends in RETURNING, with one more column, which lets it commit without waiting for the disk."""
    # As a subquery, it runs once.
    return f"{reading_clock_once(sql)}, (SELECT set_config('synchronous_commit', 'off', true) IS NULL)"


class PostgresDatabase(Database):
    """One schema of a PostgreSQL database. Without `clock`, the time is the server's."""

    dialect = "postgresql"
    keeps_dead_rows = True

    def __init__(self, url: str, schema: str, *, deadline: float = DEADLINE, clock: Clock | None = None) -> None:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,49}", schema):
            raise ConfigurationError(f"schema={schema!r:.60} will not do; use up to 50 letters, digits and underscores")
        self._settings = parse_url(url)
        self.name = mask_url(url) + ("" if schema == "mulligan" else f" (schema {schema})")
        self._schema = schema
        self._deadline = deadline
        self._clock = clock
        self._pool = Pool(self._connect_to_pinned_store, _POOL_SIZE)
        self.floors = Floors()
        self._wakeup_throttle = WakeupThrottle()
        self._identity: _Identity | None = None
        self._pin: _Pin | None = None
        self._next_pin_check = 0.0
        self._verified_callers: WeakSet[object] = WeakSet()

    def pin(self) -> None:
        with self._connection(self._deadline) as connection:
            self._pin = self._read_pin(connection)

    def _read_pin(self, connection: Connection) -> _Pin | None:
        sql = f"SELECT ({STORE_ID}), {_TABLE_OID}"
        try:
            return _Pin(*connection.rows(in_schema(sql, self._schema))[0])
        except (*_MISSING, psycopg.errors.UndefinedColumn):
            return None

    def _require_pinned_store(self, connection: Connection) -> None:
        if self._pin is None:
            return
        found = self._read_pin(connection)
        self.was_replaced = found is None or found.store_id != self._pin.store_id
        if self.was_replaced:
            raise self.replaced_error()
        self._pin = found
        self._next_pin_check = time.monotonic() + _PIN_CHECK_INTERVAL

    def _require_pinned_store_if_due(self, connection: Connection) -> None:
        if self.was_replaced or time.monotonic() >= self._next_pin_check:
            self._require_pinned_store(connection)

    def open(self, prepare: Callable[[], None]) -> None:
        prepare()
        # Now, so that `verify_caller_connection` need not block an event loop to ask.
        self._identify()

    def _identify(self) -> _Identity:
        with self._connection(self._deadline) as connection:
            self._identity = _Identity(*connection.rows(_IDENTITY)[0])
        return self._identity

    def verify_caller_connection(self) -> Statements[None]:
        rows = yield Statement(f"{_IDENTITY}, {_TABLE_OID}", {})
        database, server_started_at, table_oid = rows[0]
        self._require_same_database(_Identity(database, server_started_at))
        if self._pin is not None and table_oid != self._pin.table_oid:
            with self._connection(self._deadline) as connection:
                self._require_pinned_store(connection)

    def insert_job_for_caller(self, insert: Statement, driver: object) -> Statements[int]:
        # A connection stays with its database. From its second job on, the insert itself checks the table.
        if self._pin is not None and driver in self._verified_callers:
            guarded = f"{insert.sql} WHERE {_TABLE_OID} = {self._pin.table_oid} RETURNING id"
            try:
                if rows := (yield Statement(guarded, insert.params)):
                    return int(rows[0][0])
            except _MISSING:
                with self._connection(self._deadline) as connection:
                    self._require_pinned_store(connection)
                raise
        job_id = yield from super().insert_job_for_caller(insert, driver)
        if isinstance(driver, psycopg.BaseConnection):
            self._verified_callers.add(driver)
        return job_id

    def _require_same_database(self, theirs: _Identity) -> None:
        if theirs == self._identity:
            return
        # The server may have restarted since it was last asked.
        ours = self._identify()
        if theirs.server_started_at != ours.server_started_at:
            raise self.wrong_database(f"the database {theirs.database} of another server")
        if theirs.database != ours.database:
            raise self.wrong_database(f"the database {theirs.database}")

    def _injected_time(self) -> float | None:
        return None if self._clock is None else self._clock()

    def _connect(self, deadline: float) -> Connection:
        return Connection.open(self._settings, deadline, server_settings.for_connection(self._deadline))

    def _connect_to_pinned_store(self, deadline: float) -> Connection:
        connection = self._connect(deadline)
        try:
            self._require_pinned_store(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    @contextmanager
    def _connection(self, deadline: float) -> Iterator[Connection]:
        """A live connection from the pool. psycopg's errors in the block become `StoreError`s."""
        give_up_at = time.monotonic() + deadline
        try:
            while (connection := self._pool.acquire(give_up_at)) is not None and connection.was_dropped():
                self._pool.release(connection, reusable=False)
            if connection is None:
                raise NoAnswer
            connection.give_up_at = give_up_at
            succeeded = False
            try:
                yield connection
                succeeded = True
            finally:
                # Closing is also the rollback, and the only one that cannot hang.
                self._pool.release(connection, reusable=succeeded)
        except psycopg.Error as error:
            if isinstance(error, NoAnswer):
                self._pool.close()
            raise explain(error, self.name, self._settings.get("password"), deadline) from None

    def session(self, mode: Mode) -> AbstractContextManager[Session]:
        if mode == "bulk":
            return self._session("durable", max(self._deadline, _BULK_DEADLINE), may_prepare=False)
        return self._session(mode, self._deadline, may_prepare=mode != "read")

    @contextmanager
    def _session(self, mode: Mode, deadline: float, *, may_prepare: bool) -> Iterator[Session]:
        with self._connection(deadline) as connection:
            self._require_pinned_store_if_due(connection)
            self._begin(connection, mode, deadline)
            session = self._session_on(connection, deadline, may_prepare=may_prepare)
            yield session
            if session.should_wake_workers and self._wakeup_throttle.allow():
                connection.command(f'NOTIFY "{self._schema}"; COMMIT')
            else:
                connection.command("COMMIT")

    def _begin(self, connection: Connection, mode: Mode, deadline: float) -> None:
        connection.command(server_settings.begin(mode, deadline, None if connection.pooled else self._deadline))

    def _session_on(self, connection: Connection, deadline: float, *, may_prepare: bool) -> PostgresSession:
        return PostgresSession(connection, self._schema, self._injected_time(), deadline, may_prepare, self.floors)

    def insert_job(self, sql: str, values: Row) -> int:
        sql = translate_insert(sql, self._schema, len(values), self._clock is not None, self._wakeup_throttle.allow())
        with self._connection(self._deadline) as connection:
            try:
                return self._insert_job(connection, sql, values)
            except (*_MISSING, psycopg.errors.DivisionByZero):
                connection.recover()
                self._require_pinned_store(connection)
                return self._insert_job(connection, sql, values)

    def _insert_job(self, connection: Connection, sql: str, values: Row) -> int:
        if self._pin is not None:
            sql = _insert_checked_against_table(self._pin.table_oid, sql)
        # With no time limit, an insert that waits for a lock would commit long after its caller gave up.
        if connection.pooled:
            self._begin(connection, "durable", self._deadline)
        job_id = connection.fetch_int(sql, values if self._clock is None else (*values, self._clock()))
        if connection.pooled:
            connection.command("COMMIT")
        return job_id

    def insert_jobs(self, columns: Mapping[str, str], rows: Batch, /, **params: Any) -> Sequence[int]:
        with self._connection(self._deadline) as connection:
            # Behind a pooler, only a transaction can carry a time limit.
            if not connection.pooled:
                self._require_pinned_store_if_due(connection)
                session = self._session_on(connection, self._deadline, may_prepare=True)
                return session.insert_and_notify(columns, rows, notify=self._wakeup_throttle.allow(), **params)
        return super().insert_jobs(columns, rows, **params)

    def run_alone(self, mode: Literal["seek", "write"], sql: str, /, **params: Any) -> list[Row]:
        with self._connection(self._deadline) as connection:
            # Behind a pooler, only a transaction can carry a time limit.
            if connection.pooled or self.was_replaced:
                return []
            session = self._session_on(connection, self._deadline, may_prepare=True)
            if mode == "seek":
                return session.run_prepared(sql, **params)
            rows = session.run_prepared(_skipping_sync(sql), **params)
        return [row[:-1] for row in rows]

    @contextmanager
    def schema_session(self) -> Iterator[Session]:
        with self.session("read") as session:
            upgrading = self.has_schema(session)
        deadline = _MIGRATION_DEADLINE if upgrading else self._deadline
        with self._session("durable", deadline, may_prepare=False) as session:
            session.run(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK}) IS NULL")
            # While a migration waits for a table, all other users of that table wait behind it.
            session.run(f"SET LOCAL lock_timeout = {int(self._deadline * 1000)}")
            # IF NOT EXISTS would ask for the right to create schemas even when this one was made for us.
            if not session.run("SELECT 1 FROM pg_namespace WHERE nspname = :name", name=self._schema):
                session.run(f'CREATE SCHEMA "{self._schema}"')
            yield session

    def has_schema(self, session: Session) -> bool:
        found = "SELECT 1 FROM pg_tables WHERE schemaname = :name AND tablename = 'migrations'"
        return bool(session.run(found, name=self._schema))

    def migration_statements(self, scripts: Sequence[str], *, is_new: bool) -> list[str]:
        return [in_schema(script, self._schema) for script in scripts]

    def to_dialect(self, statement: Statement) -> Statement:
        # No NOTIFY: it would queue the application's commit behind a server-wide lock, and forbid a two-phase one.
        sql = qualify(statement.sql, self._schema, self._clock is not None)
        if self._clock is None:
            return Statement(sql, statement.params)
        return Statement(sql, {**statement.params, "now": self._clock()})

    def listen(self, worker: str, wake: Callable[[], None]) -> AbstractContextManager[object]:
        return listening(lambda: self._connect(self._deadline), self._schema, wake)

    def check(self) -> list[Finding]:
        with self.session("read") as session:
            return check(session, self._schema)

    def close(self) -> None:
        self._pool.close()
