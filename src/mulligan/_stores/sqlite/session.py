"""The shared SQL, run on SQLite."""

import re
import sqlite3
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from mulligan._stores.sql.database import Batch, Row, Rows, Session, among, constant_columns, types_by_name
from mulligan._stores.sql.floors import Floors

# A batch of rows is loaded into the temporary table `batch`, whose columns are c0, c1 and so on.
BATCH_WIDTH = 28
_ROWS_PER_INSERT = (512, 64, 8, 1)

# PostgreSQL's phrases in plain queries, and how SQLite spells them. Migrations never pass through these.
_PHRASES = [
    (re.compile(pattern, re.DOTALL), replacement)
    for pattern, replacement in (
        (r"\bmulligan\.", "mulligan_"),
        (r"\s+FOR (UPDATE|NO KEY UPDATE|KEY SHARE)( SKIP LOCKED)?", ""),
        (r"= ANY\(ARRAY\(", "IN (SELECT * FROM ("),
        (r"= ANY\((:\w+)\)", r"IN (SELECT value FROM json_each(\1))"),
        (r"= ANY\(CAST\((.*) AS tid\[\]\)\)", r"IN (SELECT value FROM json_each(\1))"),
        (r"\barray_agg\(", "json_group_array("),
        (r"\bctid\b", "rowid"),
        (r"\bgreatest\(", "max("),
        (r"\bleast\(", "min("),
        (r"\bstrpos\(", "instr("),
        (r"\bencode\(([:\w.]+), 'escape'\)", r"CAST(\1 AS TEXT)"),
        (r"\bfloat8\b", "REAL"),
    )
]


@lru_cache(maxsize=1024)
def translate(sql: str, columns: str = "", constant: frozenset[int] = frozenset()) -> str:
    """A statement in SQLite's dialect. `columns` describes the batch that `{rows}` stands for.

    The columns at the positions in `constant` are parameters. The others fill the batch table from its first column on.
    """
    if columns:
        table_columns = (f"c{position}" for position in range(BATCH_WIDTH))
        picked = ", ".join(
            f"{f':c{position}' if position in constant else next(table_columns)} AS {name}"
            for position, name in enumerate(types_by_name(columns))
        )
        sql = sql.replace("{rows}", f"(SELECT {picked} FROM temp.batch) AS r")
    for phrase, replacement in _PHRASES:
        sql = phrase.sub(replacement, sql)
    return sql


@lru_cache
def with_numbered_parameters(sql: str) -> str:
    """A translated statement in which `:now` is the first parameter, `:1` the second, and so on."""
    shifted = re.sub(r":(\d+)\b", lambda match: f"?{int(match[1]) + 1}", translate(sql))
    return re.sub(r":now\b", "?1", shifted)


def bind(params: Mapping[str, Any], now: float) -> dict[str, Any]:
    """The parameters as SQLite takes them: with the time added, and each list as JSON."""
    bound: dict[str, Any] = {"now": now}
    for name, value in params.items():
        bound[name] = msgspec.json.encode(value).decode() if type(value) is list else value
    return bound


def _quick_to_bind(values: Sequence[Any]) -> Sequence[Any]:
    """sqlite3 looks for an adapter for each `bytes`, which takes five times as long as making it a `bytearray`."""
    return list(map(bytearray, values)) if values and type(values[0]) is bytes and None not in values else values


@lru_cache(maxsize=128)
def _batch_insert(width: int, rows: int) -> str:
    """The INSERT that loads so many rows into the batch table."""
    names = ", ".join(f"c{position}" for position in range(width))
    row = f"({', '.join(['?'] * width)})"
    return f"INSERT INTO temp.batch ({names}) VALUES {', '.join([row] * rows)}"


@lru_cache(maxsize=64)
def _for_one_row(sql: str, seek: str, columns: str) -> tuple[str, list[str]]:
    """A statement of `for_each` with a parameter for each column of `r`, and the names of those parameters."""
    seek = re.sub(r"\br\.(\w+)", r":r_\1", seek)
    return translate(sql.replace("{seek}", seek)), [f"r_{name}" for name in types_by_name(columns)]


class SqliteSession(Session):
    """One transaction on SQLite. Its clock stands still at `now`."""

    floors = Floors()  # never in use
    is_sole_writer = True

    def __init__(self, connection: sqlite3.Connection, now: float) -> None:
        self._connection = connection
        self._now = now
        self.should_wake_workers = False

    def run(self, sql: str, rows: Batch | None = None, /, **params: Any) -> list[Row]:
        if rows is None:
            return self._connection.execute(translate(sql), bind(params, self._now)).fetchall()
        found = self._on_batch(sql, rows.columns, rows.by_column(), params).fetchall()
        self._connection.execute("DELETE FROM temp.batch")
        return found

    def _on_batch(
        self, sql: str, columns: str, by_column: Sequence[Sequence[Any]], params: Mapping[str, Any]
    ) -> sqlite3.Cursor:
        """Load the batch table, and start the statement. The caller empties the table."""
        constant = constant_columns(by_column)
        self._load([_quick_to_bind(values) for position, values in enumerate(by_column) if position not in constant])
        bound = bind(params, self._now) | {f"c{position}": by_column[position][0] for position in constant}
        return self._connection.execute(translate(sql, columns, constant), bound)

    def _load(self, by_column: Sequence[Sequence[Any]]) -> None:
        """Many rows go to a statement, as each statement gives up the interpreter's lock and waits for it again."""
        width = len(by_column)
        flat: list[Any] = [None] * sum(map(len, by_column))
        for position, values in enumerate(by_column):
            flat[position::width] = values
        start = 0
        for rows in _ROWS_PER_INSERT:
            while (end := start + rows * width) <= len(flat) and end > start:
                self._connection.execute(_batch_insert(width, rows), flat[start:end])
                start = end

    def run_verbatim(self, sql: str) -> None:
        self._connection.execute(sql).fetchall()

    def insert_jobs(self, columns: Mapping[str, str], rows: Batch, /, **params: Any) -> Sequence[int]:
        insert = f"INSERT INTO mulligan.jobs ({', '.join(columns)}) SELECT {', '.join(columns.values())} FROM {{rows}}"
        cursor = self._on_batch(insert, rows.columns, rows.by_column(), params)
        # There is one writer, so the ids are consecutive.
        after_last = (cursor.lastrowid or 0) + 1
        ids = range(after_last - cursor.rowcount, after_last)
        self._connection.execute("DELETE FROM temp.batch")
        return ids

    def reserve_ids(self, count: int, *, above: int = 0) -> Sequence[int]:
        last = max(above, self.value("SELECT seq FROM sqlite_sequence WHERE name = 'mulligan_jobs'") or 0)
        self.run("DELETE FROM sqlite_sequence WHERE name = 'mulligan_jobs'")
        self.run("INSERT INTO sqlite_sequence (name, seq) VALUES ('mulligan_jobs', :last)", last=last + count)
        return range(last + 1, last + count + 1)

    def move(
        self, source: str, target: str, columns: Mapping[str, str], where: str, rows: Batch, /, **params: Any
    ) -> Sequence[int]:
        by_column = rows.by_column()
        matching = f"FROM {{rows}} CROSS JOIN mulligan.{source} j WHERE {where}"
        copy = f"INSERT INTO mulligan.{target} ({', '.join(columns)}) SELECT {', '.join(columns.values())} {matching}"
        copied = self._on_batch(copy, rows.columns, by_column, params).rowcount
        self._connection.execute("DELETE FROM temp.batch")
        # As a rule all were copied, and RETURNING would cost more than the copy.
        ids = by_column[0] if by_column else []
        if copied < len(ids):
            ids = [job for (job,) in self.run(f"SELECT j.id {matching}", rows, **params)]
        is_moved, moved_ids = among(ids)
        self.run(f"DELETE FROM mulligan.{source} WHERE {is_moved}", **moved_ids)
        return ids

    def for_each(self, sql: str, seek: str, rows: Rows, /, **params: Any) -> list[Row]:
        # SQLite has no LATERAL join, so the statement runs once for each row.
        sql, names = _for_one_row(sql, seek, rows.columns)
        bound = bind(params, self._now)
        found: list[Row] = []
        for row in rows.data:
            bound.update(zip(names, row, strict=True))
            found += self._connection.execute(sql, bound).fetchall()
        return found

    def now(self) -> float:
        return self._now

    def wake_workers(self) -> None:
        self.should_wake_workers = True
