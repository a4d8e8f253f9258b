"""Making sure that a connection leads to the store that this process opened."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakSet

import psycopg

from mulligan._stores.postgres.connection import Connection
from mulligan._stores.postgres.session import in_schema
from mulligan._stores.sql.database import STORE_ID, Database, Statement, Statements

_PIN_CHECK_INTERVAL = 1.0
# A host name cannot tell servers apart, with poolers and proxies in between. Their starting times can.
_LOCATION = """SELECT CAST(current_database() AS text),
                      CAST(date_part('epoch', pg_postmaster_start_time()) * 1000000 AS bigint)"""
_TABLE_OID = "CAST(CAST(to_regclass('mulligan.jobs') AS oid) AS bigint)"
_MISSING = (psycopg.errors.UndefinedTable, psycopg.errors.InvalidSchemaName)

WRONG_TABLE_ERRORS = (*_MISSING, psycopg.errors.DivisionByZero)
"""What an insert from `Identity.failing_elsewhere` raises if the pinned table is gone."""


class _Location(NamedTuple):
    """What tells one database from every other."""

    database: str
    server_started_at: int


class _Pin(NamedTuple):
    """The id of a store, and that of its jobs table, which a dump and restore changes."""

    store_id: str
    table_oid: int


@lru_cache(maxsize=64)
def _failing_outside_table(table_oid: int, insert: str) -> str:
    return f"{insert}, 1 / CAST(tableoid = {table_oid} AS integer)"


class Identity:
    """Which database and which store a `Database` has opened. `borrow` gives one of that one's own connections."""

    def __init__(
        self, database: Database, schema: str, borrow: Callable[[], AbstractContextManager[Connection]]
    ) -> None:
        self._database = database
        self._schema = schema
        self._borrow = borrow
        self._location: _Location | None = None
        self._pin: _Pin | None = None
        self._next_pin_check = 0.0
        self._verified_drivers: WeakSet[object] = WeakSet()

    def locate(self) -> _Location:
        """Ask the server which database this is."""
        with self._borrow() as connection:
            self._location = _Location(*connection.rows(_LOCATION)[0])
        return self._location

    def pin(self) -> None:
        """See `Database.pin`."""
        with self._borrow() as connection:
            self._pin = self._read_pin(connection)

    def _read_pin(self, connection: Connection) -> _Pin | None:
        sql = f"SELECT ({STORE_ID}), {_TABLE_OID}"
        try:
            return _Pin(*connection.rows(in_schema(sql, self._schema))[0])
        except (*_MISSING, psycopg.errors.UndefinedColumn):
            return None

    def require_pinned_store(self, connection: Connection) -> None:
        if self._pin is None:
            return
        found = self._read_pin(connection)
        self._database.was_replaced = found is None or found.store_id != self._pin.store_id
        if self._database.was_replaced:
            raise self._database.replaced_error()
        self._pin = found
        self._next_pin_check = time.monotonic() + _PIN_CHECK_INTERVAL

    def require_pinned_store_if_due(self, connection: Connection) -> None:
        if self._database.was_replaced or time.monotonic() >= self._next_pin_check:
            self.require_pinned_store(connection)

    def failing_elsewhere(self, insert: str) -> str:
        """An INSERT with RETURNING, made to divide by zero in any table but the pinned one. That needs no query."""
        return insert if self._pin is None else _failing_outside_table(self._pin.table_oid, insert)

    def verify_caller_connection(self) -> Statements[None]:
        """See `Database.verify_caller_connection`."""
        rows = yield Statement(f"{_LOCATION}, {_TABLE_OID}", {})
        database, server_started_at, table_oid = rows[0]
        self._require_same_database(_Location(database, server_started_at))
        if self._pin is not None and table_oid != self._pin.table_oid:
            with self._borrow() as connection:
                self.require_pinned_store(connection)

    def _require_same_database(self, theirs: _Location) -> None:
        if theirs == self._location:
            return
        # The server may have restarted since it was last asked.
        ours = self.locate()
        if theirs.server_started_at != ours.server_started_at:
            raise self._database.wrong_database(f"the database {theirs.database} of another server")
        if theirs.database != ours.database:
            raise self._database.wrong_database(f"the database {theirs.database}")

    def note_verified(self, driver: object) -> None:
        """Remember that a caller's connection leads to this database, as it will for as long as it lives."""
        self._verified_drivers.add(driver)

    def condition_for(self, driver: object) -> str | None:
        """SQL that holds in the pinned store, if that is all that is left to verify of a caller's connection.

        Unlike `failing_elsewhere`, it leaves the caller's transaction usable in another store.
        """
        if self._pin is None or self._database.was_replaced or driver not in self._verified_drivers:
            return None
        return f"{_TABLE_OID} = {self._pin.table_oid}"
