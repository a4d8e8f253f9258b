"""Connections, transactions and deadlines on PostgreSQL."""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache, partial
from typing import Any, Literal

import psycopg

from mulligan._contracts.queries import Finding
from mulligan._core.errors import ConfigurationError
from mulligan._core.failures.redaction import mask_url
from mulligan._stores.postgres import server_settings
from mulligan._stores.postgres.connection import Connection, NoAnswer, parse_url
from mulligan._stores.postgres.diagnosis import check, explain
from mulligan._stores.postgres.identity import WRONG_TABLE_ERRORS, Identity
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
_SLOW_BATCH = 200  # so many jobs may take longer to insert than a woken worker goes on polling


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
        self._identity = Identity(self, schema, partial(self._connection, deadline))

    def pin(self) -> None:
        self._identity.pin()

    def open(self, prepare: Callable[[], None]) -> None:
        prepare()
        # Now, so that `verify_caller_connection` need not block an event loop to ask.
        self._identity.locate()

    def verify_caller_connection(self) -> Statements[None]:
        return self._identity.verify_caller_connection()

    def insert_job_for_caller(self, insert: Statement, driver: object) -> Statements[int]:
        # From a connection's second job on, the insert verifies it too, which saves a round trip.
        if condition := self._identity.condition_for(driver):
            rows = yield Statement(f"{insert.sql} WHERE {condition} RETURNING id", insert.params)
            if rows:
                return int(rows[0][0])
        job_id = yield from super().insert_job_for_caller(insert, driver)
        if driver is not None:
            self._identity.note_verified(driver)
        return job_id

    def _injected_time(self) -> float | None:
        return None if self._clock is None else self._clock()

    def _connect(self, deadline: float) -> Connection:
        return Connection.open(self._settings, deadline, server_settings.for_connection(self._deadline))

    def _connect_to_pinned_store(self, deadline: float) -> Connection:
        connection = self._connect(deadline)
        try:
            self._identity.require_pinned_store(connection)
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
                # Closing also rolls back an open transaction, and is the only way that cannot hang.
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
            self._identity.require_pinned_store_if_due(connection)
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

    def commit_job(self, sql: str, values: Row) -> int:
        sql = translate_insert(sql, self._schema, len(values), self._clock is not None, self._wakeup_throttle.allow())
        with self._connection(self._deadline) as connection:
            try:
                return self._commit_job(connection, sql, values)
            except WRONG_TABLE_ERRORS:
                connection.recover()
                self._identity.require_pinned_store(connection)
                return self._commit_job(connection, sql, values)

    def _commit_job(self, connection: Connection, sql: str, values: Row) -> int:
        sql = self._identity.failing_elsewhere(sql)
        # With no time limit, an insert that waits for a lock would commit long after its caller gave up.
        if connection.pooled:
            self._begin(connection, "durable", self._deadline)
        job_id = connection.fetch_int(sql, values if self._clock is None else (*values, self._clock()))
        if connection.pooled:
            connection.command("COMMIT")
        return job_id

    def commit_jobs(self, columns: Mapping[str, str], rows: Batch, /, **params: Any) -> Sequence[int]:
        with self._connection(self._deadline) as connection:
            # Behind a pooler, only a transaction can carry a time limit.
            if not connection.pooled:
                self._identity.require_pinned_store_if_due(connection)
                session = self._session_on(connection, self._deadline, may_prepare=True)
                notify = self._wakeup_throttle.allow() or len(rows.by_column()[0]) >= _SLOW_BATCH
                return session.insert_and_notify(columns, rows, notify=notify, **params)
        return super().commit_jobs(columns, rows, **params)

    def run_alone(self, mode: Literal["seek", "write"], sql: str, /, **params: Any) -> list[Row] | None:
        with self._connection(self._deadline) as connection:
            # Behind a pooler, only a transaction can carry a time limit.
            if connection.pooled or self.was_replaced:
                return None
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
