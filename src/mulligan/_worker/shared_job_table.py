"""Shared memory in which a child records how far each of its jobs has got."""

import mmap
import os

MAX_PREFETCH_FOR_A_CHILD = 1_000
NOT_STARTED = 0.0

_FIELD_BYTES = 8


class SharedJobTable:
    """One row for each job in a child, which the supervisor can read even when the child is stuck or dead.

    `started[row]` is `NOT_STARTED` before the job starts, the monotonic time of its start while it runs, and the
    negative of that once it has ended. `thread[row]` is the thread that runs it, which finds its stack in a dump.
    `saved_call[row]` is its claim's token once it has saved a new call, which resets its retry counters.
    """

    def __init__(self, fd: int, concurrency: int) -> None:
        self.rows = concurrency + MAX_PREFETCH_FOR_A_CHILD
        column_bytes = self.rows * _FIELD_BYTES
        self.size = 3 * column_bytes
        os.ftruncate(fd, self.size)
        memory = memoryview(mmap.mmap(fd, self.size))
        self.started = memory[:column_bytes].cast("d")
        self.thread = memory[column_bytes : 2 * column_bytes].cast("Q")
        self.saved_call = memory[2 * column_bytes :].cast("q")
