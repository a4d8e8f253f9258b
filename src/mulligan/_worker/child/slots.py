"""Where a child's jobs run: `def` jobs in threads, and `async def` jobs on the event loop."""

import asyncio
import contextvars
import threading
import time
from collections import deque
from queue import SimpleQueue

import msgspec

from mulligan import _django_orm
from mulligan._contracts.queue import Outcome
from mulligan._tasks.context import RunningJob, StopReason
from mulligan._tasks.definition import Definition
from mulligan._tasks.registry import Registry
from mulligan._tasks.steps.client import StepClient
from mulligan._worker.child.executor import Executor, wait_while
from mulligan._worker.child.reporter import Reporter
from mulligan._worker.child.runner import Runner, shared_loop
from mulligan._worker.outcomes import OutcomeBuilder
from mulligan._worker.protocol import Run
from mulligan._worker.shared_job_table import NOT_STARTED, SharedJobTable


class _Assignment(msgspec.Struct, gc=False):
    """A job that the supervisor has sent, with its row in the shared job table and the time by which it must start."""

    row: int
    job: RunningJob
    definition: Definition
    start_by: float


def _runner_for(registry: Registry) -> Runner:
    if not _django_orm.is_set_up():
        return Runner(registry, OutcomeBuilder(registry))
    from mulligan._worker.child.django_runner import DjangoRunner

    return DjangoRunner(registry, OutcomeBuilder(registry))


class Slots:
    """A fixed number of slots, each running one job at a time, and the jobs that wait for one.

    A slot takes the next job itself when it finishes one, and moves between a thread and the loop only when the kind of
    job changes, so a run of short jobs wakes no other thread.
    """

    def __init__(
        self, registry: Registry, concurrency: int, job_table: SharedJobTable, reporter: Reporter, executor: Executor
    ) -> None:
        self._tasks = registry.tasks
        self._registry = registry
        self._step_client = StepClient(registry, on_saved=self._note_saved_call)
        self._runner = _runner_for(registry)
        self._job_table = job_table
        self._report_outcome = reporter.report_outcome
        self._report_progress = reporter.report_progress
        self._report_unusable = reporter.report_unusable
        self._executor = executor
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        self._context.run(shared_loop.set, self._loop)
        self._lock = threading.Lock()
        self._free_slots = concurrency
        self._waiting: deque[_Assignment] = deque()
        self._jobs: dict[int, RunningJob] = {}  # by row
        self._coroutines: dict[int, asyncio.Task[None]] = {}  # by row
        self._for_threads: SimpleQueue[_Assignment] = SimpleQueue()
        self._idle_threads = 0

    def submit(self, command: Run) -> None:
        """Start as many of the jobs as there are free slots. The others wait."""
        assignments = []
        for row, claim in command.jobs:
            job = self._jobs[row] = RunningJob(claim, self._report_progress, self._registry, self._step_client)
            assignments.append(_Assignment(row, job, self._tasks[claim.task], command.start_by))
        with self._lock:
            # Slots are free only while nothing waits, so these overtake no job.
            starting = assignments[: self._free_slots]
            self._waiting.extend(assignments[self._free_slots :])
            self._free_slots -= len(starting)
        if coroutines := [assignment for assignment in starting if assignment.definition.is_async]:
            self._loop.call_soon_threadsafe(self._start_on_loop, *coroutines)
        for assignment in starting:
            if not assignment.definition.is_async:
                self._start_in_thread(assignment)

    def stop(self, row: int, reason: StopReason) -> None:
        if (job := self._jobs.get(row)) is not None:
            job._stop = reason
            self._loop.call_soon_threadsafe(self._cancel_coroutine, row, job)

    def _note_saved_call(self, job: RunningJob) -> None:
        for row, other in list(self._jobs.items()):
            if other is job:
                self._job_table.saved_call[row] = job._claim.token

    def _cancel_coroutine(self, row: int, job: RunningJob) -> None:
        # One that has not begun would never reach its own exception handler; it sees `_stop` instead.
        if self._jobs.get(row) is job and row in self._coroutines and self._job_table.started[row] > 0:
            self._coroutines[row].cancel()

    def _next_or_free_slot(self) -> _Assignment | None:
        try:
            return self._waiting.popleft()
        except IndexError:
            with self._lock:
                if self._waiting:
                    return self._waiting.popleft()
                self._free_slots += 1
                return None

    def _begin(self, assignment: _Assignment) -> float | None:
        """Record the job's start and return its time, or None if it must not start."""
        row = assignment.row
        self._job_table.thread[row] = threading.get_ident()
        self._job_table.started[row] = started = time.monotonic()
        # Mark first, then read the clock: the supervisor takes back a job that it finds unmarked after `start_by`.
        if time.monotonic() > assignment.start_by or assignment.job._stop is not None:
            self._job_table.started[row] = NOT_STARTED
            return None
        return started

    def _finish(self, row: int, outcome: Outcome | None) -> _Assignment | None:
        """Record and report the job's end. Returns the slot's next job."""
        job = self._jobs.pop(row)
        if outcome is not None:
            self._job_table.started[row] = -outcome.started
        following = self._next_or_free_slot()
        self._report_outcome(row, job._claim, outcome, following is not None)
        return following

    def _start_in_thread(self, assignment: _Assignment) -> None:
        with self._lock:
            has_idle_thread = self._idle_threads > 0
            if has_idle_thread:
                self._idle_threads -= 1
        self._for_threads.put(assignment)
        if not has_idle_thread:
            threading.Thread(target=self._run_thread, name="mulligan-job", daemon=True).start()

    def _run_thread(self) -> None:
        while True:
            assignment: _Assignment | None = self._for_threads.get()
            while assignment is not None and not assignment.definition.is_async:
                outcome = None
                if (started := self._begin(assignment)) is not None:
                    context = self._context.copy()
                    outcome = context.run(self._runner.run, assignment.definition, assignment.job, started)
                assignment = self._finish(assignment.row, outcome)
            with self._lock:
                self._idle_threads += 1
            if assignment is not None:
                self._loop.call_soon_threadsafe(self._start_on_loop, assignment)

    def _start_on_loop(self, *assignments: _Assignment) -> None:
        for assignment in assignments:
            coroutine = self._run_coroutine(assignment)
            self._coroutines[assignment.row] = self._loop.create_task(coroutine, context=self._context.copy())

    async def _run_coroutine(self, assignment: _Assignment) -> None:
        outcome = None
        if (started := self._begin(assignment)) is not None:
            outcome = await self._runner.run_async(assignment.definition, assignment.job, started)
            if assignment.job._stop is not None:
                await self._wait_for_threads(assignment)
            if self._executor.has_too_many_abandoned_calls:
                self._report_unusable("has many threads that its jobs stopped waiting for")
        del self._coroutines[assignment.row]
        following = self._finish(assignment.row, outcome)
        if following is None:
            return
        if following.definition.is_async:
            self._start_on_loop(following)
        else:
            self._start_in_thread(following)

    async def _wait_for_threads(self, assignment: _Assignment) -> None:
        if (thread := self._executor.thread_of(assignment.job)) is not None:
            # So that a dump shows where that thread is.
            self._job_table.thread[assignment.row] = thread
            await wait_while(lambda: self._executor.thread_of(assignment.job) is not None)
