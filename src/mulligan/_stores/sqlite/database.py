"""Opening, locking and syncing a SQLite file."""

import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Literal

from mulligan._contracts.queries import Finding
from mulligan._core.errors import MulliganError, StoreError
from mulligan._stores.sql.database import (
    DEADLINE,
    STORE_ID,
    Clock,
    Database,
    Mode,
    Row,
    Session,
    Statement,
    Statements,
    WakeupThrottle,
)
from mulligan._stores.sql.pool import Pool
from mulligan._stores.sqlite import migration_scripts
from mulligan._stores.sqlite.diagnosis import check, explain, locked_error, require_version
from mulligan._stores.sqlite.session import BATCH_WIDTH, SqliteSession, bind, translate, with_numbered_parameters
from mulligan._stores.sqlite.shared_file import (
    drop_statistics,
    migrate_in_caller_transaction,
    needs_schema,
    require_same_file,
)
from mulligan._stores.sqlite.wakeup_pipes import WakeupPipes

_POOL_SIZE = 8
_CACHED_STATEMENTS = 256
_SYNCHRONOUS = {"write": "NORMAL", "durable": "FULL", "bulk": "FULL"}
# A worker rewrites the same pages many times, and a checkpoint copies each once. A sync is slower while the log grows.
_CHECKPOINT_PAGES = {"NORMAL": 10_000, "FULL": 1_000, "OFF": 1_000}
# An idle worker checkpoints before an enqueue has to. SQLite does not tell the log's length, so that is estimated.
_IDLE_CHECKPOINT_PAGES = 750
_PAGES_FOR_A_COMMIT = 5.5
_PAGES_FOR_A_CHANGED_ROW = 0.02


class _Connection:
    """A SQLite connection, with its handle on Mulligan's write lock and the settings last applied to it."""

    def __init__(self, path: str, deadline: float) -> None:
        self.sqlite = sqlite3.connect(
            path, timeout=deadline, isolation_level=None, check_same_thread=False, cached_statements=_CACHED_STATEMENTS
        )
        self._path = path
        self._lock_fd: int | None = None
        self._locked = False
        self._busy_timeout = deadline
        self._synchronous = ""
        self._last_schema_version: object = None
        try:
            # On macOS a plain fsync leaves the data in the drive's cache. Other systems ignore this.
            self.sqlite.execute("PRAGMA fullfsync = ON")
            self.sqlite.execute("PRAGMA journal_size_limit = 67108864")
            # Up to 8 MiB, so that the pages of a claim's jobs are still there when they are settled.
            self.sqlite.execute("PRAGMA cache_size = -8192")
            self.set_temp_store("MEMORY")
        except BaseException:
            self.sqlite.close()
            raise

    def set_temp_store(self, place: Literal["MEMORY", "FILE"]) -> None:
        """Choose where SQLite sorts. A change drops the temporary tables, and cannot be made in a transaction."""
        self.sqlite.execute(f"PRAGMA temp_store = {place}")
        self.sqlite.execute(f"CREATE TEMP TABLE batch ({', '.join(f'c{n}' for n in range(BATCH_WIDTH))})")

    def store_id(self) -> str | None:
        """The id of the store in this file, or None if it holds none."""
        try:
            rows = self.sqlite.execute(translate(STORE_ID)).fetchall()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_ERROR:  # no such table or column
                return None
            raise
        return rows[0][0] if rows else None

    def lock(self, synchronous: str, give_up_at: float) -> bool:
        """Take Mulligan's own write lock. Returns False if it stayed taken until that monotonic time.

        SQLite before 3.51.3 can corrupt a file when one connection checkpoints while another writes. Checkpoints
        happen inside a commit, so one lock around every write keeps them apart.
        """
        if synchronous != self._synchronous:
            self.sqlite.execute(f"PRAGMA synchronous = {synchronous}")
            self.sqlite.execute(f"PRAGMA wal_autocheckpoint = {_CHECKPOINT_PAGES[synchronous]}")
            self._synchronous = synchronous
        if self._lock_fd is None:
            self._lock_fd = os.open(f"{self._path}-lock", os.O_RDONLY | os.O_CREAT, 0o666)
        pause = 0.0001
        while True:
            try:
                fcntl.flock(self._lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._locked = True
                return True
            except BlockingIOError:
                if time.monotonic() >= give_up_at:
                    return False
            time.sleep(pause)
            pause = min(pause * 1.5, 0.002)

    def set_busy_timeout(self, seconds: float) -> None:
        if seconds != self._busy_timeout:
            self.sqlite.execute(f"PRAGMA busy_timeout = {max(int(seconds * 1000), 1)}")
            self._busy_timeout = seconds

    def drop_new_statistics(self) -> None:
        """Drop the planner's statistics whenever the schema has changed, as it does with an ANALYZE."""
        version = self.sqlite.execute("PRAGMA schema_version").fetchall()
        if version != self._last_schema_version:
            drop_statistics(self.sqlite)
            self._last_schema_version = version

    def unlock(self) -> None:
        if self._locked and self._lock_fd is not None:
            self._locked = False
            fcntl.flock(self._lock_fd, fcntl.LOCK_UN)

    def close(self) -> None:
        self.sqlite.close()
        if self._lock_fd is not None:
            os.close(self._lock_fd)


class SqliteDatabase(Database):
    """A SQLite file in WAL mode. Without `sync` no commit waits for the disk, which suits only tests."""

    dialect = "sqlite"
    has_one_writer = True
    floors = SqliteSession.floors

    def __init__(
        self,
        path: str,
        *,
        deadline: float = DEADLINE,
        clock: Clock | None = None,
        sync: bool = True,
    ) -> None:
        require_version()
        self.name = self._path = os.path.realpath(path)
        self._deadline = deadline
        self._clock = clock or time.time
        self._synchronous = _SYNCHRONOUS if sync else dict.fromkeys(_SYNCHRONOUS, "OFF")
        self._pool = Pool(self._connect, _POOL_SIZE, drain_at_fork=True)
        self._wakeup_pipes = WakeupPipes(f"{self._path}-workers")
        self._wakeup_throttle = WakeupThrottle()
        self._in_wal = False
        self._pages_in_log = 0.0  # of `write` transactions, since this process's last idle checkpoint
        self._postponed_prepare: Callable[[], None] | None = None
        self._thread = threading.local()
        self._path_bytes = os.fsencode(self._path)
        self._inode: int | None = None
        self._store_id: str | None = None

    def pin(self) -> None:
        with self.session("read") as session:
            self._store_id = session.value(STORE_ID)
            self._inode = os.stat(self._path).st_ino

    def _require_pinned_file(self) -> None:
        """An open connection would go on writing to a deleted file, and a new one would create an empty file."""
        if self._inode is None:
            return
        try:
            self.was_replaced = os.stat(self._path_bytes).st_ino != self._inode
        except (FileNotFoundError, NotADirectoryError):
            self.was_replaced = True
        if self.was_replaced:
            raise self.replaced_error()

    def _connect(self, _: float) -> _Connection:
        connection = _Connection(self._path, self._deadline)
        try:
            # While no connection is open, a new file can get the inode number of the deleted one.
            if self._store_id is not None and connection.store_id() != self._store_id:
                self.was_replaced = True
                raise self.replaced_error()
        except BaseException:
            connection.close()
            raise
        return connection

    def open(self, prepare: Callable[[], None]) -> None:
        # The caller may be inside a transaction on this file, and about to offer its connection.
        if needs_schema(self._path):
            self._postponed_prepare = prepare
        else:
            prepare()

    def verify_caller_connection(self) -> Statements[None]:
        self._require_pinned_file()
        yield from require_same_file(self, self._path)
        # Asked each time, because a rollback takes the schema away again.
        if self._postponed_prepare is not None and needs_schema(self._path):
            yield from migrate_in_caller_transaction(self)
        else:
            self._prepare_if_postponed()

    def _prepare_if_postponed(self) -> None:
        """Create or upgrade the schema, if `open` put that off."""
        prepare = self._postponed_prepare
        if prepare is not None and not getattr(self._thread, "preparing", False):
            self._thread.preparing = True
            try:
                prepare()
                self._postponed_prepare = None
            finally:
                self._thread.preparing = False

    def _acquire(self, mode: Mode) -> _Connection:
        """A connection, with the write lock if `mode` writes. A context manager would slow a single enqueue."""
        if self._postponed_prepare is not None:
            self._prepare_if_postponed()
        self._require_pinned_file()
        give_up_at = time.monotonic() + self._deadline
        connection = self._pool.acquire(give_up_at)
        if connection is None:
            raise locked_error(self._path, self._deadline)
        try:
            writes = mode in self._synchronous
            if writes and not connection.lock(self._synchronous[mode], give_up_at):
                raise locked_error(self._path, self._deadline)
            # The whole wait, for our lock and then for the application's, stays within one deadline.
            left = give_up_at - time.monotonic()
            connection.set_busy_timeout(self._deadline if left > self._deadline * 0.95 else left)
            if writes and not self._in_wal:
                self._enter_wal(connection.sqlite, give_up_at)
            if mode == "write":
                connection.drop_new_statistics()
        except BaseException:
            self._release(connection, succeeded=False)
            raise
        return connection

    def _release(self, connection: _Connection, *, succeeded: bool) -> None:
        if not succeeded:
            with suppress(sqlite3.Error):
                connection.sqlite.rollback()
        connection.unlock()
        self._pool.release(connection, reusable=succeeded)

    @contextmanager
    def _connection(self, mode: Mode) -> Iterator[_Connection]:
        """A connection from `_acquire`. SQLite's errors in the block become `StoreError`s."""
        try:
            connection = self._acquire(mode)
            succeeded = False
            try:
                yield connection
                succeeded = True
            finally:
                self._release(connection, succeeded=succeeded)
        except MulliganError:
            # Some of Mulligan's own errors are OSErrors too, and say nothing about this file.
            raise
        except (sqlite3.Error, OSError) as error:
            raise explain(error, self._path, self._deadline) from error

    @contextmanager
    def session(self, mode: Mode, *, sorts_on_disk: bool = False) -> Iterator[Session]:
        with self._connection(mode) as connection:
            if sorts_on_disk:
                connection.set_temp_store("FILE")
            # A deferred transaction that reads and then writes fails at once when it meets another writer.
            connection.sqlite.execute("BEGIN IMMEDIATE" if mode in self._synchronous else "BEGIN")
            session = SqliteSession(connection.sqlite, self._clock())
            changes_before = connection.sqlite.total_changes
            yield session
            connection.sqlite.execute("COMMIT")
            if mode == "write" and (changes := connection.sqlite.total_changes - changes_before):
                self._pages_in_log += _PAGES_FOR_A_COMMIT + changes * _PAGES_FOR_A_CHANGED_ROW
            if sorts_on_disk:
                connection.set_temp_store("MEMORY")
        if session.should_wake_workers:
            self._wake_workers()

    def commit_job(self, sql: str, values: Row) -> int:
        try:
            connection = self._acquire("durable")
            succeeded = False
            try:
                job_id = connection.sqlite.execute(with_numbered_parameters(sql), (self._clock(), *values)).lastrowid
                succeeded = True
            finally:
                self._release(connection, succeeded=succeeded)
        except (sqlite3.Error, OSError) as error:
            raise explain(error, self._path, self._deadline) from error
        self._wake_workers()
        return job_id or 0

    def use_idle_time(self) -> None:
        if self._pages_in_log >= _IDLE_CHECKPOINT_PAGES:
            self._pages_in_log = 0.0
            with self._connection("write") as connection:
                connection.sqlite.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def _wake_workers(self) -> None:
        if self._wakeup_throttle.allow():
            self._wakeup_pipes.wake_all()

    def _enter_wal(self, connection: sqlite3.Connection, give_up_at: float) -> None:
        """Switch the file to WAL mode. A migration cannot, since it may run in the application's transaction."""
        while True:
            try:
                mode = connection.execute("PRAGMA journal_mode = WAL").fetchone()[0]
                break
            except sqlite3.OperationalError as error:
                # Switching to WAL ignores the busy timeout when another process opens the file at that moment.
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > give_up_at:
                    raise
                time.sleep(0.01)
        if mode != "wal":
            raise StoreError(f"{self._path} cannot use SQLite's WAL mode; keep the file on a local disk")
        self._in_wal = True

    def schema_session(self) -> AbstractContextManager[Session]:
        self._in_wal = False
        # Building an index sorts all of its rows, which would take memory for every job.
        return self.session("durable", sorts_on_disk=True)

    def exists(self) -> bool:
        self._require_pinned_file()
        return os.path.exists(self._path)

    def has_schema(self, session: Session) -> bool:
        return bool(session.run("SELECT 1 FROM sqlite_master WHERE name = 'mulligan_migrations'"))

    def migration_statements(self, scripts: Sequence[str], *, is_new: bool) -> list[str]:
        return list(migration_scripts.final_schema(*scripts)) if is_new else migration_scripts.split(*scripts)

    def to_dialect(self, statement: Statement) -> Statement:
        if statement.is_verbatim:
            return statement
        return Statement(translate(statement.sql), bind(statement.params, self._clock()))

    def listen(self, worker: str, wake: Callable[[], None]) -> AbstractContextManager[object]:
        return self._wakeup_pipes.listen(worker, wake)

    def is_known_dead(self, worker: str) -> bool:
        return self._wakeup_pipes.has_no_reader(worker)

    def forget_worker(self, worker: str) -> None:
        self._wakeup_pipes.remove(worker)

    def check(self) -> list[Finding]:
        with self.session("read") as session:
            return check(self._path, session.value("PRAGMA journal_mode"))

    def close(self) -> None:
        self._pool.close()
