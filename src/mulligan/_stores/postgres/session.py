"""The shared SQL, run on PostgreSQL. A batch is one statement over arrays."""

import re
import time
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any
from zlib import crc32

import msgspec

from mulligan._stores.postgres import arrays, moves
from mulligan._stores.postgres.connection import Connection
from mulligan._stores.sql.caller_transaction import numbered, pyformat
from mulligan._stores.sql.database import Batch, LockKind, Row, Rows, Session, constant_columns, types_by_name
from mulligan._stores.sql.floors import Floors

SERVER_CLOCK = "date_part('epoch', statement_timestamp())"

_LOCK_BUCKETS = 512  # names share locks, since the server's table of locks has room for only a few thousand
_INDEX_ENTRIES_READ = """
    SELECT sum(pg_stat_get_xact_tuples_returned(indexrelid)) FROM pg_index
    WHERE indrelid IN (CAST('mulligan.jobs' AS regclass), CAST('mulligan.parking_checks' AS regclass))"""
_QUERIES = ("SELECT", "WITH")
_SMALL_BATCH = 128
_ID_LIST = "CAST(to_json(ARRAY(SELECT id FROM {})) AS text)"
_decode_ids = msgspec.json.Decoder(list[int]).decode


def in_schema(sql: str, schema: str) -> str:
    """The SQL with its tables in `schema`, in place of `mulligan`."""
    return re.sub(r"\bmulligan\.", f'"{schema}".', sql)


@lru_cache(maxsize=512)
def qualify(sql: str, schema: str, injected_clock: bool) -> str:
    """The SQL with its schema and its clock filled in. With `injected_clock`, the time is a parameter."""
    sql = in_schema(sql, schema)
    return re.sub(r":now\b", "CAST(:now AS float8)" if injected_clock else SERVER_CLOCK, sql)


@lru_cache(maxsize=1024)
def translate(
    sql: str,
    schema: str,
    injected_clock: bool,
    columns: str = "",
    constant: frozenset[int] = frozenset(),
    *,
    hides_lengths: bool = False,
) -> str:
    """A statement in PostgreSQL's dialect, still with `:name` parameters.

    `columns` describes the batch that `{rows}` stands for. Each column is one parameter: a single value at the
    positions in `constant`, and else an array.

    With `hides_lengths` the planner cannot see the arrays. It plans a prepared statement anew for a short one.
    """
    if columns:
        values, casts, array_names = [], [], []
        for position, (name, kind) in enumerate(types_by_name(columns).items()):
            if position in constant:
                values.append(f"CAST(:c{position} AS {kind}) AS {name}")
            else:
                casts.append(f"CAST(:c{position} AS {kind}[])")
                array_names.append(name)
                values.append(name)
        table = f"unnest({', '.join(casts)}) AS r ({', '.join(array_names)})"
        sql = sql.replace("{rows}", f"(SELECT {', '.join(values)} FROM {table}) AS r" if constant else table)
    if hides_lengths:
        sql = re.sub(r"CAST\(:\w+ AS (\w+\[\])\)", r"CAST((SELECT \g<0>) AS \1)", sql)
    return qualify(sql, schema, injected_clock)


@lru_cache(maxsize=64)
def translate_insert(sql: str, schema: str, values: int, injected_clock: bool, notify: bool) -> str:
    """An INSERT that returns its id, as libpq takes it. An injected clock comes after the values."""
    sql = qualify(sql, schema, injected_clock).replace(":now", f":{values + 1}")
    sql = re.sub(r":(\d+)", r"$\1", sql)
    if notify:
        return f"{sql} RETURNING id, pg_notify('{schema}', '')"
    return f"{sql} RETURNING id"


def _constants_if_prepared(by_column: Sequence[Sequence[Any]]) -> frozenset[int]:
    """The columns to send as one value each. In small batches they would make too many forms of a statement."""
    return constant_columns(by_column) if len(by_column[0]) > _SMALL_BATCH else frozenset()


@lru_cache(maxsize=512)
def reading_clock_once(sql: str) -> str:
    """The SQL with the clock as a subquery, which is not evaluated again for each row."""
    return sql.replace(":now", "(SELECT :now)")


@lru_cache(maxsize=256)
def _with_array_type(sql: str, name: str, kind: str) -> str:
    return sql.replace(f"ANY(:{name})", f"ANY(CAST(:{name} AS {kind}[]))")


def _ids(rows: Sequence[Row]) -> list[int]:
    """The ids from an `_ID_LIST`. psycopg would take several times as long over a row for each, or over an array."""
    return _decode_ids(rows[0][0]) if rows else []


def _lock_bucket(name: str) -> int:
    return crc32(name.encode()) % _LOCK_BUCKETS


class PostgresSession(Session):
    """One transaction on PostgreSQL. `now` is None where the server's clock is used."""

    def __init__(
        self, connection: Connection, schema: str, now: float | None, deadline: float, may_prepare: bool, floors: Floors
    ) -> None:
        self.floors = floors
        self._may_prepare = may_prepare
        self._deadline = deadline
        self._connection = connection
        self._schema = schema
        self._now = now
        self.should_wake_workers = False

    def run(self, sql: str, rows: Batch | None = None, /, **params: Any) -> list[Row]:
        is_constant_query = rows is None and not params and sql.lstrip().startswith(_QUERIES)
        return self._run(sql, rows, params, prepare=is_constant_query)

    def _run(self, sql: str, rows: Batch | None, params: dict[str, Any], *, prepare: bool) -> list[Row]:
        prepare = prepare and self._may_prepare
        constant: frozenset[int] = frozenset()
        if rows is not None:
            by_column = rows.by_column()
            if not (by_column and by_column[0]):
                return []
            self._renew_deadline(by_column)
            constant = _constants_if_prepared(by_column) if prepare else constant_columns(by_column)
            for position, (write, values) in enumerate(zip(arrays.writers(rows.columns), by_column, strict=True)):
                params[f"c{position}"] = values[0] if position in constant else write(values)
        params["now"] = self._now
        columns = rows.columns if rows else ""
        sql = translate(sql, self._schema, self._now is not None, columns, constant, hides_lengths=prepare)
        if prepare:
            sql, names = numbered(sql)
            return self._connection.prepared_rows(sql, [params[name] for name in names])
        return self._connection.rows(pyformat(sql), params)

    def _renew_deadline(self, by_column: Sequence[Sequence[Any]]) -> None:
        """A million jobs take longer than one deadline, so each batch of them has its own."""
        if len(by_column[0]) > 1:
            self._connection.give_up_at = time.monotonic() + self._deadline

    def run_verbatim(self, sql: str) -> None:
        self._connection.command(sql)

    def insert_jobs(self, columns: Mapping[str, str], rows: Batch, /, **params: Any) -> Sequence[int]:
        return self.insert_and_notify(columns, rows, notify=False, **params)

    def insert_and_notify(
        self, columns: Mapping[str, str], rows: Batch, /, *, notify: bool, **params: Any
    ) -> Sequence[int]:
        """`insert_jobs`. With `notify`, the same statement wakes workers."""
        values = reading_clock_once(", ".join(columns.values()))
        insert = f"INSERT INTO mulligan.jobs ({', '.join(columns)}) SELECT {values} FROM {{rows}} RETURNING id"
        sql = f"WITH added AS ({insert}) SELECT {_ID_LIST.format('added')}"
        if notify:
            sql += f", pg_notify('{self._schema}', '') IS NULL"
        # The sequence is drawn on in the order of the rows.
        return sorted(_ids(self._run(sql, rows, params, prepare=True)))

    def reserve_ids(self, count: int, *, above: int = 0) -> Sequence[int]:
        rows = self.run(
            "SELECT mulligan.reserve_job_ids(CAST(:count AS integer), CAST(:above AS bigint))", count=count, above=above
        )
        return [row[0] for row in rows]

    def move(
        self, source: str, target: str, columns: Mapping[str, str], where: str, rows: Batch, /, **params: Any
    ) -> Sequence[int]:
        by_column = rows.by_column()
        if not (by_column and by_column[0]):
            return []
        self._renew_deadline(by_column)
        constant = _constants_if_prepared(by_column)
        by_range = moves.are_dense(by_column[0])
        params |= moves.parameters(rows.columns, by_column, constant, by_range=by_range)
        move = moves.statement(source, target, tuple(columns.items()), where, rows.columns, constant, by_range=by_range)
        sql = f"{reading_clock_once(move)} SELECT {_ID_LIST.format('moved')}"
        return _ids(self._run(sql, None, params, prepare=True))

    def for_each(self, sql: str, seek: str, rows: Rows, /, **params: Any) -> list[Row]:
        lateral = f"SELECT found.* FROM {{rows}} CROSS JOIN LATERAL ({seek}) AS found"
        # Only a plan that is made for the values looks them up in a hash table, rather than one by one.
        has_lists = any(type(value) is list for value in params.values())
        return self._run(sql.replace("{seek}", lateral), rows, params, prepare=not has_lists)

    def run_prepared(self, sql: str, rows: Batch | None = None, /, **params: Any) -> list[Row]:
        for name, values in params.items():
            if type(values) is list:
                kind, write = ("text", arrays.texts) if isinstance(values[0], str) else ("bigint", arrays.numbers)
                sql = _with_array_type(sql, name, kind)
                params[name] = write(values)
        return self._run(sql, rows, params, prepare=True)

    def lock(self, kind: LockKind, names: Collection[str]) -> None:
        self._lock("pg_advisory_xact_lock(:space, r.bucket) IS NULL", kind, names)

    def try_lock(self, kind: LockKind, names: Collection[str]) -> set[str]:
        results = self._lock("pg_try_advisory_xact_lock(:space, r.bucket)", kind, names)
        locked = {bucket for bucket, is_locked in results if is_locked}
        return {name for name in names if _lock_bucket(name) in locked}

    def _lock(self, call: str, kind: LockKind, names: Collection[str]) -> list[Row]:
        buckets = Rows("bucket integer", [(bucket,) for bucket in sorted(set(map(_lock_bucket, names)))])
        space = crc32(f"mulligan {self._schema} {kind}".encode()) >> 1
        return self._run(
            f"SELECT r.bucket, {call.replace(':space', str(space))} FROM {{rows}}", buckets, {}, prepare=True
        )

    def index_entries_read(self) -> int:
        return int(self.value(_INDEX_ENTRIES_READ))

    def now(self) -> float:
        return float(self.value("SELECT :now")) if self._now is None else self._now

    def wake_workers(self) -> None:
        self.should_wake_workers = True
