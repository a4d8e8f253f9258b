"""A pool of connections that threads share, and that never cross a fork."""

import os
import threading
import time
import weakref
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, Generic, Protocol, TypeVar

_FORK_TIMEOUT = 10.0  # how long a fork waits for connections that are in use
_IDLE_TIMEOUT = 3.0  # how long a surplus connection stays open


class _Closable(Protocol):
    """All that the pool needs of a connection."""

    def close(self) -> None: ...


C = TypeVar("C", bound=_Closable)

_pools: "weakref.WeakSet[Pool[Any]]" = weakref.WeakSet()
# A child must neither use nor close what another thread of its parent had open, so these are kept from the collector.
_inherited_connections: list[object] = []
_fork_lock = threading.Lock()
_acquired_for_fork: "list[_Semaphore]" = []


class _Semaphore:
    """A semaphore. The standard one is written in Python, and would be a fifth of an enqueue's work."""

    def __init__(self, count: int) -> None:
        self._permits: SimpleQueue[None] = SimpleQueue()
        for _ in range(count):
            self.release()

    def acquire(self, give_up_at: float) -> bool:
        try:
            self._permits.get(timeout=max(0.0, give_up_at - time.monotonic()))
        except Empty:
            return False
        return True

    def release(self) -> None:
        self._permits.put(None)


class Pool(Generic[C]):
    """Up to `size` connections, opened on demand.

    `connect` is told how many seconds it has. With `drain_at_fork`, a fork waits until no connection is open.
    """

    def __init__(self, connect: Callable[[float], C], size: int, *, drain_at_fork: bool = False) -> None:
        self._drain_at_fork = drain_at_fork
        self._connect = connect
        self._size = size
        self._idle: list[C] = []
        self._busy: set[C] = set()
        self._preferred: C | None = None  # used whenever it is idle, as it has the frequent statements prepared
        self._surplus: C | None = None
        self._surplus_since = 0.0
        self._semaphore = _Semaphore(size)
        _pools.add(self)

    def acquire(self, give_up_at: float) -> C | None:
        """A connection, or None if every one stayed busy until that monotonic time."""
        if self._drain_at_fork and _fork_lock.locked():
            # Wait for the fork to end.
            with _fork_lock:
                pass
        if not self._semaphore.acquire(give_up_at):
            return None
        try:
            connection = self._take_idle()
        except IndexError:
            try:
                connection = self._connect(give_up_at - time.monotonic())
            except BaseException:
                self._semaphore.release()
                raise
        self._busy.add(connection)
        if connection is self._surplus:
            self._surplus = None
        return connection

    def _take_idle(self) -> C:
        """Raises `IndexError` if no connection is idle."""
        preferred = self._preferred
        if preferred is not None:
            try:
                self._idle.remove(preferred)
                return preferred
            except ValueError:
                pass
        connection = self._idle.pop()
        if preferred not in self._busy:
            self._preferred = connection
        return connection

    def release(self, connection: C, *, reusable: bool) -> None:
        """Return a connection to the pool, or close it if it is not `reusable`."""
        self._busy.discard(connection)
        if reusable:
            self._idle.append(connection)
            if len(self._idle) > 1:
                self._close_surplus()
        else:
            connection.close()
        self._semaphore.release()

    def _close_surplus(self) -> None:
        """Close the oldest idle connection once it has gone unused for a while, since servers allow only a few.

        Apart from the preferred one, connections are reused newest first, so the oldest goes unused once a burst is
        over. Another thread may take it at any moment.
        """
        try:
            oldest = self._idle[0]
        except IndexError:
            return
        now = time.monotonic()
        if oldest is not self._surplus:
            self._surplus_since = now
            self._surplus = oldest
        elif now - self._surplus_since > _IDLE_TIMEOUT:
            try:
                self._idle.remove(oldest)
            except ValueError:
                return
            oldest.close()

    def close(self) -> None:
        """Close the idle connections. The pool stays usable."""
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return
            connection.close()

    def _drain(self, give_up_at: float) -> None:
        """Wait for the busy connections, close them all, and let no thread open another until the fork is over."""
        for _ in range(self._size):
            if self._semaphore.acquire(give_up_at):
                _acquired_for_fork.append(self._semaphore)
        self.close()

    def _reset_in_child(self) -> None:
        _inherited_connections.extend([*self._idle, *self._busy])
        self._idle = []
        self._busy = set()
        self._semaphore = _Semaphore(self._size)


def _before_fork() -> None:
    # SQLite tracks locks for each process, in memory: a child that inherits an open file believes it holds them.
    _fork_lock.acquire()
    give_up_at = time.monotonic() + _FORK_TIMEOUT
    for pool in list(_pools):
        if pool._drain_at_fork:
            pool._drain(give_up_at)


def _after_fork_in_parent() -> None:
    while _acquired_for_fork:
        _acquired_for_fork.pop().release()
    _fork_lock.release()


def _after_fork_in_child() -> None:
    global _fork_lock
    _fork_lock = threading.Lock()
    _acquired_for_fork.clear()
    for pool in list(_pools):
        pool._reset_in_child()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
