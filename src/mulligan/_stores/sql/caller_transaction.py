"""Running statements on the application's own connection, importing only the library that it came from."""

import inspect
import re
import sqlite3
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, cast

from mulligan._core.errors import ConfigurationError
from mulligan._stores.sql.database import CallerConnection, Database, Row, Statement, Statements, T

_PARAMETER = re.compile(r"(?<![:\w]):(\w+)")
_LIBPQ_IDLE = 0


@lru_cache(maxsize=1024)
def pyformat(sql: str) -> str:
    """The SQL with `%(name)s` for each `:name`, as psycopg takes it."""
    return _PARAMETER.sub(r"%(\1)s", sql.replace("%", "%%"))


@lru_cache(maxsize=1024)
def numbered(sql: str) -> tuple[str, list[str]]:
    """The SQL with `$1`, `$2` and so on for its `:name` parameters, and those names in order."""
    names = list(dict.fromkeys(_PARAMETER.findall(sql)))
    return _PARAMETER.sub(lambda match: f"${names.index(match[1]) + 1}", sql), names


def wrap_connection(connection: Any, database: Database) -> CallerConnection | None:
    """Wrap what the application passed as `connection=`.

    Returns None if the connection commits each statement and has no transaction open, so there is nothing to join.
    """
    connection = _without_proxies(connection)
    libraries = _libraries(connection)
    if _is_django(connection):
        if connection.connection is None:
            connection.ensure_connection()
        return wrap_connection(connection.connection, database)
    if "sqlalchemy" in libraries:
        connection = _unscoped(connection)
        if hasattr(connection, "run_sync"):
            return CallerConnection(partial(_on_async_sqlalchemy, connection), is_async=True)
        is_session = callable(getattr(connection, "connection", None))
        underlying = _connection_of(connection) if is_session else connection
        if hasattr(underlying, "exec_driver_sql"):
            _require_dialect(underlying.dialect.name, database)
            if _pooled_has_no_transaction(underlying.connection):
                return None
            return CallerConnection(partial(_on_sqlalchemy, underlying), is_async=False)
    elif isinstance(connection, sqlite3.Connection):
        _require_dialect("sqlite", database)
        if _has_no_transaction(connection):
            return None
        return CallerConnection(partial(_on_sqlite, connection), is_async=False)
    elif libraries & {"psycopg", "psycopg2"} and hasattr(connection, "cursor"):
        _require_dialect("postgresql", database)
        if _has_no_transaction(connection):
            return None
        if hasattr(connection, "__aenter__"):
            return CallerConnection(partial(_on_async_psycopg, connection), is_async=True, driver=connection)
        if "psycopg" in libraries:
            return CallerConnection(partial(_on_psycopg, connection), is_async=False, driver=connection)
        return CallerConnection(partial(_on_psycopg2, connection), is_async=False)
    elif "asyncpg" in libraries and hasattr(connection, "is_in_transaction"):
        _require_dialect("postgresql", database)
        if not connection.is_in_transaction():
            return None
        return CallerConnection(partial(_on_asyncpg, connection), is_async=True)
    elif "aiosqlite" in libraries and hasattr(connection, "execute_fetchall"):
        _require_dialect("sqlite", database)
        if _has_no_transaction(connection):
            return None
        return CallerConnection(partial(_on_aiosqlite, connection), is_async=True)
    raise ConfigurationError(
        f"connection= cannot use a {type(connection).__name__}; pass a connection (not a pool, engine or cursor) of "
        "sqlite3, aiosqlite, psycopg, asyncpg or Django, or a SQLAlchemy Session or Connection"
    )


async def wrap_connection_async(connection: Any, database: Database) -> CallerConnection | None:
    """Like `wrap_connection`, but can also ask Django and async SQLAlchemy whether there is a transaction to join."""
    if _is_django(connection) and not connection.in_atomic_block:
        return await _wrap_django_connection_async(connection.alias, database)
    if "sqlalchemy" in _libraries(connection):
        connection = _unscoped(connection)
        if hasattr(connection, "run_sync"):
            if hasattr(connection, "sync_session"):
                connection = await _connection_of(connection)
            _require_dialect(connection.dialect.name, database)
            if _pooled_has_no_transaction(await connection.get_raw_connection()):
                return None
    return wrap_connection(connection, database)


async def _wrap_django_connection_async(alias: str, database: Database) -> CallerConnection | None:
    """Django runs the queries of async code on another thread, whose connection is the one with the transaction."""
    from asgiref.sync import sync_to_async
    from django.db import connections

    wrapped = await sync_to_async(lambda: wrap_connection(connections[alias], database))()
    return None if wrapped is None else wrapped._replace(execute=sync_to_async(wrapped.execute), is_async=True)


def run_statements(statements: Statements[T], caller_connection: CallerConnection, database: Database) -> T:
    """Run each statement that `statements` yields on the caller's connection, and return its result."""
    try:
        statement = next(statements)
        while True:
            try:
                rows = caller_connection.execute(database.to_dialect(statement))
            except Exception as error:
                statement = statements.throw(error)
            else:
                statement = statements.send(rows)
    except StopIteration as done:
        return cast(T, done.value)


async def run_statements_async(statements: Statements[T], caller_connection: CallerConnection, database: Database) -> T:
    """Like `run_statements`, on an async connection."""
    try:
        statement = next(statements)
        while True:
            try:
                rows = await caller_connection.execute(database.to_dialect(statement))
            except Exception as error:
                statement = statements.throw(error)
            else:
                statement = statements.send(rows)
    except StopIteration as done:
        return cast(T, done.value)


def _without_proxies(connection: Any) -> Any:
    """The connection behind the proxies that tracing libraries put around it."""
    return inspect.unwrap(connection)


def _is_django(connection: object) -> bool:
    return "django" in _libraries(connection) and hasattr(connection, "ensure_connection")


def _connection_of(session: Any) -> Any:
    """A SQLAlchemy session's connection, or for an async session an awaitable of it."""
    from sqlalchemy.exc import UnboundExecutionError

    sync_session = getattr(session, "sync_session", session)
    try:
        sync_session.get_bind()
    except UnboundExecutionError:
        engines = set(getattr(sync_session, "binds", {}).values())
        if len(engines) != 1:
            raise ConfigurationError(
                "connection= cannot tell which of this session's binds is the store's; pass that bind's connection, "
                'as in session.connection(bind_arguments={"mapper": Order})'
            ) from None
        return session.connection(bind_arguments={"bind": engines.pop()})
    return session.connection()


def _unscoped(connection: Any) -> Any:
    """The current session of a SQLAlchemy `scoped_session`. Anything else is returned as it is."""
    return connection() if hasattr(connection, "session_factory") else connection


def _libraries(connection: object) -> set[str]:
    """The top-level packages that define the connection's class and its bases."""
    return {kind.__module__.partition(".")[0] for kind in type(connection).__mro__}


def _require_dialect(dialect: str, database: Database) -> None:
    if dialect != database.dialect:
        raise database.wrong_database(dialect)


def _pooled_has_no_transaction(pooled: Any) -> bool:
    """`_has_no_transaction` for a connection of SQLAlchemy's pool."""
    driver = pooled.driver_connection
    if "asyncpg" in _libraries(driver):
        # asyncpg always commits each statement. It is SQLAlchemy's adapter that begins, with the first statement.
        return bool(pooled.dbapi_connection.autocommit) and not driver.is_in_transaction()
    return _has_no_transaction(driver)


def _has_no_transaction(driver: Any) -> bool:
    """Whether a driver's connection is in autocommit mode, outside any transaction."""
    if hasattr(driver, "info"):
        if driver.autocommit and "psycopg2" in _libraries(_without_proxies(driver)):
            # Inside `with connection:` it begins a transaction even so, but only with the next statement.
            with driver.cursor() as cursor:
                cursor.execute("SELECT 1")
        return bool(driver.autocommit) and driver.info.transaction_status == _LIBPQ_IDLE
    if hasattr(driver, "in_transaction"):
        autocommits = driver.isolation_level is None or getattr(driver, "autocommit", None) is True
        return autocommits and not driver.in_transaction
    return False


# Each cursor is made from its class, since the application may have chosen other rows or another parameter style.
def _on_sqlite(connection: sqlite3.Connection, statement: Statement) -> list[Row]:
    return list(sqlite3.Cursor(connection).execute(statement.sql, statement.params))


def _on_psycopg(connection: Any, statement: Statement) -> Sequence[Row]:
    from psycopg import Cursor, rows

    with Cursor(connection, row_factory=rows.tuple_row) as cursor:
        return cursor.execute(pyformat(statement.sql), statement.params, prepare=False).fetchall()


async def _on_async_psycopg(connection: Any, statement: Statement) -> Sequence[Row]:
    from psycopg import AsyncCursor, rows

    async with AsyncCursor(connection, row_factory=rows.tuple_row) as cursor:
        await cursor.execute(pyformat(statement.sql), statement.params, prepare=False)
        return await cursor.fetchall()


async def _on_asyncpg(connection: Any, statement: Statement) -> Sequence[Row]:
    sql, names = numbered(statement.sql)
    return [tuple(row) for row in await connection.fetch(sql, *(statement.params[name] for name in names))]


async def _on_aiosqlite(connection: Any, statement: Statement) -> Sequence[Row]:
    async with connection.cursor() as cursor:
        cursor.row_factory = None
        await cursor.execute(statement.sql, statement.params)
        return list(await cursor.fetchall())


def _on_psycopg2(connection: Any, statement: Statement) -> list[Row]:
    with connection.cursor() as cursor:
        cursor.execute(pyformat(statement.sql), statement.params)
        return [list(row.values()) if isinstance(row, dict) else row for row in cursor.fetchall()]


def _on_sqlalchemy(connection: Any, statement: Statement) -> list[Row]:
    from sqlalchemy import text

    if statement.is_verbatim:
        connection.exec_driver_sql(statement.sql)
        return []
    result = connection.execute(text(statement.sql), statement.params)
    return list(result) if result.returns_rows else []


async def _on_async_sqlalchemy(connection: Any, statement: Statement) -> list[Row]:
    if hasattr(connection, "sync_session"):
        connection = await _connection_of(connection)
    rows: list[Row] = await connection.run_sync(_on_sqlalchemy, statement)
    return rows
