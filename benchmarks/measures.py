"""What is timed in a comparison. Each runs inside a trial, and returns its own figures, then `CPU_FIGURES`."""

import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

from benchmarks import cpu, handlers, ledger
from benchmarks.contenders import BULK, Adapter
from benchmarks.turns import each_in_turn
from benchmarks.worker import Worker

CPU_FIGURES = ("CPU for each job, microseconds", "  in Python", "  in the server")

_WARM_UP = 10
_IMPORTS = 15
# The jobs of one turn, which lasts about a tenth of a second.
_ENQUEUE_TURN = 250
_BULK_TURN = 10 * BULK
_PICKUP_TURN = 10
_SETTLE = 2.5  # seconds, in which the worker does each of its frequent periodic tasks
_TIME_IMPORT = "from time import perf_counter as now; began = now(); import mulligan; print(now() - began)"


class _Meter:
    """Adds up the seconds of its `with` blocks, and the CPU time in them of the Python processes and of the server."""

    def __init__(self, python_seconds: Callable[[], float]) -> None:
        self.seconds = 0.0
        self._python_seconds = python_seconds
        self._python = 0.0
        self._server = 0.0

    def __enter__(self) -> None:
        self._server -= cpu.server_seconds()
        self._python -= self._python_seconds()
        self.seconds -= time.monotonic()

    def __exit__(self, *_: object) -> None:
        self.seconds += time.monotonic()
        self._python += self._python_seconds()
        self._server += cpu.server_seconds()

    def cpu_per_job(self, jobs: int) -> list[float]:
        """The `CPU_FIGURES`."""
        return [seconds / jobs * 1e6 for seconds in (self._python + self._server, self._python, self._server)]


def _parts(numbers: range, size: int) -> list[range]:
    return [numbers[start : start + size] for start in range(0, len(numbers), size)]


def drain(adapter: Adapter, jobs: int, kind: str) -> list[float]:
    """Jobs a second, from the first handler's start until the store holds no unfinished job."""
    times = handlers.FAILURES + 1 if kind == "flaky" else 1
    ledger.create(jobs)
    if kind == "orders":
        adapter.fill_orders(range(jobs))
    else:
        adapter.fill(kind, range(jobs))
    with Worker(adapter.worker(tuned=True)) as worker:
        worker.wait_until(ledger.first_start)
        meter = _Meter(worker.cpu_seconds)
        with meter:
            # The store is asked only at the end, so that watching takes nothing from the worker.
            worker.wait_until(lambda: ledger.all_ran(times) and adapter.drained())
            took = time.monotonic() - ledger.first_start()
    ledger.check(times)
    return [jobs / took, *meter.cpu_per_job(jobs)]


def enqueue(adapter: Adapter, jobs: int, bulk: bool) -> list[float]:
    """Jobs a second from one producer that is already connected, with no worker running."""
    adapter.enqueue("plain", range(_WARM_UP))
    numbers = range(_WARM_UP, _WARM_UP + jobs)
    meter = _Meter(time.process_time)
    for turn in each_in_turn(_parts(numbers, _BULK_TURN if bulk else _ENQUEUE_TURN)):
        with meter:
            if bulk:
                for batch in _parts(turn, BULK):
                    adapter.enqueue_many("plain", batch)
            else:
                adapter.enqueue("plain", turn)
    if sorted(adapter.unfinished()) != list(range(numbers.stop)):
        sys.exit("the store does not hold each job exactly once")
    return [jobs / meter.seconds, *meter.cpu_per_job(jobs)]


def pickup(adapter: Adapter, jobs: int) -> list[float]:
    """Milliseconds from the call of enqueue to the handler's start, one job at a time: p50 and p99."""
    ledger.create(_WARM_UP + jobs)
    delays, gaps = [], random.Random(0)
    with Worker(adapter.worker(tuned=True)) as worker:

        def delay_of(job: int) -> float:
            # The gaps span one whole period of those that poll.
            time.sleep(gaps.uniform(0.005, 0.015))
            sent = time.monotonic()
            adapter.enqueue("timed", range(job, job + 1))
            worker.wait_until(lambda: ledger.runs()[job])
            return (ledger.started(job) - sent) * 1000

        for job in range(_WARM_UP):
            delay_of(job)
        meter = _Meter(worker.cpu_seconds)
        for turn in each_in_turn(_parts(range(_WARM_UP, _WARM_UP + jobs), _PICKUP_TURN)):
            with meter:
                delays += map(delay_of, turn)
    ledger.check()
    return [*percentiles(delays), *meter.cpu_per_job(jobs)]


def footprint(adapter: Adapter) -> list[float]:
    """The MiB of an idle worker with one child, and the fewest milliseconds that `import mulligan` took."""
    ledger.create(1)
    adapter.enqueue("plain", range(1))
    with Worker([*adapter.worker(tuned=True), "--processes", "1"]) as worker:
        worker.wait_until(ledger.all_ran)
        time.sleep(_SETTLE)
        memory = worker.mebibytes("VmRSS")
    command = [sys.executable, "-c", _TIME_IMPORT]
    imports = [float(subprocess.check_output(command)) for _ in each_in_turn(range(_IMPORTS))]
    return [memory, min(imports) * 1000]


def percentiles(values: list[float]) -> list[float]:
    cuts = statistics.quantiles(values, n=100, method="inclusive")
    return [cuts[49], cuts[98]]


# For each measure: its function, the arguments, and the titles of its own figures.
TRIALS = {
    "drain": (drain, {"kind": "plain"}, ["Drain, def"]),
    "drain-async": (drain, {"kind": "awaited"}, ["Drain, async def"]),
    "retry": (drain, {"kind": "flaky"}, ["Each job fails twice"]),
    "orders": (drain, {"kind": "orders"}, ["Orders of 1 kB for 20 tasks"]),
    "enqueue": (enqueue, {"bulk": False}, ["Single enqueue"]),
    "bulk": (enqueue, {"bulk": True}, ["Bulk enqueue"]),
    "pickup": (pickup, {}, ["Idle pick-up, p50", "Idle pick-up, p99"]),
}
