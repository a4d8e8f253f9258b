"""What the SQL store needs from a database.

Statements are written in PostgreSQL's dialect, with `:name` parameters and tables named `mulligan.NAME`. `:now` is
the store's clock. Another database translates the few phrases that it spells differently.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeVar, cast

from mulligan._contracts.queries import Finding
from mulligan._contracts.workers import HINT_INTERVAL
from mulligan._core.errors import ConfigurationError, StoreUnavailable
from mulligan._stores.sql.floors import Floors

DEADLINE = 10.0  # the default for the longest wait for the store, in seconds

STORE_ID = "SELECT store_id FROM mulligan.migrations WHERE version = 2"  # random, and kept by a dump and restore

_FEW_ROWS = 4

T = TypeVar("T")
Row = Sequence[Any]
Clock = Callable[[], float]

LockKind = Literal["limiter", "order"]

Mode = Literal["read", "seek", "write", "durable", "bulk"]
"""The kind of a transaction.

- `read` sees one snapshot, and cannot write.
- `seek` is a `read` that uses indexes alone, whatever the planner's statistics say. So do all that write.
- `write` does not wait for the disk, so a power cut can undo it.
- `durable` is synced to disk when it commits.
- `bulk` is `durable` with a longer deadline.
"""


class WrongDatabase(ConfigurationError):
    """The caller's connection leads to another database than the store's."""


class Rows(NamedTuple):
    """A batch that a statement reads as the table `r`, where it says `{rows}`. `columns` is "name type, ..."."""

    columns: str
    data: Sequence[Row]

    def by_column(self) -> Sequence[Sequence[Any]]:
        return list(zip(*self.data, strict=True))


class Columns(NamedTuple):
    """A batch like `Rows`, given as the values of each column."""

    columns: str
    values: Sequence[Sequence[Any]]

    def by_column(self) -> Sequence[Sequence[Any]]:
        return self.values


Batch = Rows | Columns


@lru_cache(maxsize=256)
def types_by_name(columns: str) -> Mapping[str, str]:
    """The `columns` of a batch, in their order."""
    return {name: kind for name, kind in map(str.split, columns.split(","))}  # noqa: C416


def among(ids: Collection[int]) -> tuple[str, dict[str, Any]]:
    """SQL that holds for these distinct ids, and its parameters. Consecutive ones, as of a backlog, need one seek."""
    first, last = min(ids, default=0), max(ids, default=0)
    if last - first + 1 == len(ids):
        return "id BETWEEN :first AND :last", {"first": first, "last": last}
    return "id = ANY(:ids)", {"ids": list(ids)}


def constant_columns(by_column: Sequence[Sequence[Any]]) -> frozenset[int]:
    """The places of the columns that have one value in all rows, and so are sent once. One column always varies."""
    count = len(by_column[0]) if by_column else 0
    if count < _FEW_ROWS or len(by_column) == 1:
        return frozenset()
    constant = [
        position
        for position, values in enumerate(by_column)
        if values[0] == values[-1] and values.count(values[0]) == count
    ]
    return frozenset(constant[1:] if len(constant) == len(by_column) else constant)


class Statement(NamedTuple):
    """SQL with its `:name` parameters. If `is_verbatim`, it is in the database's own dialect and has no parameters."""

    sql: str
    params: Mapping[str, Any]
    is_verbatim: bool = False


Statements = Generator[Statement, Sequence[Row], T]
"""Work that any driver can run, sync or async: it yields a statement, and is sent the rows or thrown the error."""


class Session(ABC):
    """One transaction."""

    floors: Floors
    is_sole_writer = False  # whether no other transaction can change a row while this one may write

    @abstractmethod
    def run(self, sql: str, rows: Batch | None = None, /, **params: Any) -> list[Row]:
        """Run one statement, and return its rows.

        Name the columns of every INSERT and SELECT, so that a migration can add columns under running code.
        """

    @abstractmethod
    def insert_jobs(self, columns: Mapping[str, str], rows: Batch, /, **params: Any) -> Sequence[int]:
        """Insert a job for each row, setting each column to an expression over `r`. Returns the ids in order."""

    @abstractmethod
    def reserve_ids(self, count: int, *, above: int = 0) -> Sequence[int]:
        """Job ids that no enqueue will be given. Later ids are all greater than `above`."""

    @abstractmethod
    def move(
        self, source: str, target: str, columns: Mapping[str, str], where: str, rows: Batch, /, **params: Any
    ) -> Sequence[int]:
        """Move the rows `j` of `source` that `where` joins to `r`, and return their ids.

        The first column of `r` has the ids, which are distinct. Only `where` names it, as in `j.id = r.job`.
        No number is None.
        """

    @abstractmethod
    def for_each(self, sql: str, seek: str, rows: Rows, /, **params: Any) -> list[Row]:
        """Run `sql`, whose `{seek}` stands for what the query `seek` finds for each row `r`."""

    def run_prepared(self, sql: str, rows: Batch | None = None, /, **params: Any) -> list[Row]:
        """Like `run`, for a frequent statement whose best plan depends on neither its parameters nor a table's size.

        A list is for `ANY(:name)`. It holds ids or texts, and at least one.
        """
        return self.run(sql, rows, **params)

    def lock(self, kind: LockKind, names: Collection[str]) -> None:  # noqa: B027
        """Wait for a lock on each name, and keep it until the transaction ends. A sole writer needs none.

        Call it at most once in a transaction, before any row is locked, or two transactions could deadlock.
        """

    def try_lock(self, kind: LockKind, names: Collection[str]) -> set[str]:
        """Like `lock`, but never waits. Returns the names that it got."""
        return set(names)

    def index_entries_read(self) -> int:
        """A count that grows with each index entry of the live jobs that is read, where `keeps_dead_rows`."""
        return 0

    @abstractmethod
    def now(self) -> float:
        """The time on the store's clock."""

    @abstractmethod
    def wake_workers(self) -> None:
        """Wake idle workers once this transaction commits."""

    @abstractmethod
    def run_verbatim(self, sql: str) -> None:
        """Run one item of `Database.migration_statements`, exactly as it is written."""

    def insert(self, table: str, rows: Rows) -> None:
        """Insert the rows, whose columns are named as the table's."""
        names = ", ".join(types_by_name(rows.columns))
        self.run(f"INSERT INTO mulligan.{table} ({names}) SELECT {names} FROM {{rows}}", rows)

    def run_statements(self, statements: Statements[T]) -> T:
        """Run each statement that `statements` yields, and return its result. An error ends the transaction."""
        try:
            statement = next(statements)
            while True:
                if statement.is_verbatim:
                    self.run_verbatim(statement.sql)
                    statement = statements.send([])
                else:
                    statement = statements.send(self.run(statement.sql, **statement.params))
        except StopIteration as done:
            return cast(T, done.value)

    def value(self, sql: str, /, **params: Any) -> Any:
        """The first value of the first row, or None if there is no row."""
        rows = self.run(sql, **params)
        return rows[0][0] if rows else None


class CallerConnection(NamedTuple):
    """The application's own connection, with a transaction that the application will end."""

    execute: Callable[[Statement], Any]  # gives the rows, or an awaitable of them
    is_async: bool
    driver: object = None  # psycopg's connection, if the application passed one, or Django's around one


class WakeupThrottle:
    """Limits how often a process wakes workers. One that was just woken polls for a while, so a burst needs one."""

    def __init__(self) -> None:
        self._next_at = 0.0

    def allow(self) -> bool:
        """Whether to send a wakeup now. If so, the next ones are held back."""
        now = time.monotonic()
        if now < self._next_at:
            return False
        self._next_at = now + HINT_INTERVAL
        return True


class Database(ABC):
    """The connections to one SQLite file or PostgreSQL schema, and all that differs between the two."""

    name: str  # safe to print
    dialect: Literal["sqlite", "postgresql"]
    floors: Floors
    has_one_writer = False
    keeps_dead_rows = False  # whether a long transaction elsewhere keeps changed rows in the indexes
    was_replaced = False  # whether the last look found the store gone, or another one in its place

    def open(self, prepare: Callable[[], None]) -> None:
        """Call `prepare`, which makes sure of the schema: now, or at the latest before the first session."""
        prepare()

    @abstractmethod
    def pin(self) -> None:
        """Remember which store this is. From then on, every use raises `replaced_error` while it is not there.

        Another store has other jobs under the same ids, and the workers of one may never see the other.
        """

    def replaced_error(self) -> StoreUnavailable:
        return StoreUnavailable(
            f"the store at {self.name} was deleted or replaced after this process opened it; "
            "restart the process to use what is there now"
        )

    @abstractmethod
    def session(self, mode: Mode) -> AbstractContextManager[Session]:
        """A transaction that commits when the block ends, and rolls back if it raises."""

    @abstractmethod
    def commit_job(self, sql: str, values: Row) -> int:
        """Run one INSERT into the jobs table as a durable transaction of its own, and wake workers. Returns the id.

        Its parameters are numbered: `:1` is the first value.
        """

    def commit_jobs(self, columns: Mapping[str, str], rows: Batch, /, **params: Any) -> Sequence[int]:
        """`Session.insert_jobs` as a durable transaction of its own, which wakes workers."""
        with self.session("durable") as session:
            session.wake_workers()
            return session.insert_jobs(columns, rows, **params)

    def run_alone(self, mode: Literal["seek", "write"], sql: str, /, **params: Any) -> list[Row] | None:
        """Run one statement as a transaction of its own. Where that saves no time, it may do nothing and return None.

        A statement that writes must end in RETURNING.
        """
        with self.session(mode) as session:
            return session.run_prepared(sql, **params)

    def use_idle_time(self) -> None:  # noqa: B027
        """Do upkeep that would otherwise delay an enqueue. A worker calls it when no job is queued."""

    @abstractmethod
    def schema_session(self) -> AbstractContextManager[Session]:
        """A durable transaction that excludes other migrations, and creates the database if need be."""

    def exists(self) -> bool:
        """False if a session would have to create the database."""
        return True

    @abstractmethod
    def has_schema(self, session: Session) -> bool:
        """Whether the table of applied migrations exists."""

    @abstractmethod
    def migration_statements(self, scripts: Sequence[str], *, is_new: bool) -> list[str]:
        """What the driver runs, inside a transaction, to apply these SQL files. `is_new` says that they are all."""

    @abstractmethod
    def to_dialect(self, statement: Statement) -> Statement:
        """The statement in this database's dialect, still with `:name` parameters, for the caller's connection."""

    @abstractmethod
    def verify_caller_connection(self) -> Statements[None]:
        """Make sure that the caller's connection leads to this database, and finds the schema there."""

    def insert_job_for_caller(self, insert: Statement, driver: object) -> Statements[int]:
        """Verify the caller's connection, and run on it an `INSERT ... SELECT` of one job. Returns the job's id."""
        yield from self.verify_caller_connection()
        ((job_id,),) = yield Statement(f"{insert.sql} RETURNING id", insert.params)
        return int(job_id)

    def wrong_database(self, place: str) -> ConfigurationError:
        """The error for a caller's connection that leads to `place`."""
        return WrongDatabase(
            f"the connection is to {place}, but the store is {self.name}; a job can join a transaction only "
            "in its own database, so point both at one database, or enqueue after the commit"
        )

    @abstractmethod
    def listen(self, worker: str, wake: Callable[[], None]) -> AbstractContextManager[object]:
        """While the block is open, call `wake` from another thread whenever there may be new jobs."""

    def is_known_dead(self, worker: str) -> bool:
        """Whether the worker is known to be dead without waiting for its lease."""
        return False

    def forget_worker(self, worker: str) -> None:  # noqa: B027
        """Remove what `listen` left behind of a dead worker."""

    @abstractmethod
    def check(self) -> list[Finding]:
        """Examine the settings that durability and speed depend on, for `mulligan doctor`."""

    @abstractmethod
    def close(self) -> None:
        """Close the idle connections. They reopen on the next use."""
