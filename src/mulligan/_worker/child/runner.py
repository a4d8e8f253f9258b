"""Running one attempt, inside a child process or a test."""

import asyncio
import os
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import FrozenInstanceError
from types import CoroutineType
from typing import Any

from mulligan._contracts.enqueue import Resplit
from mulligan._contracts.queue import Claim, Outcome
from mulligan._core.errors import InvalidPayload
from mulligan._tasks import tracing
from mulligan._tasks.context import RunningJob, running
from mulligan._tasks.definition import Definition
from mulligan._tasks.registry import Registry
from mulligan._tasks.steps.suspension import is_suspension
from mulligan._worker import attempt_logs
from mulligan._worker.child import step_outcomes
from mulligan._worker.child.forks import end_fork, ending_forks
from mulligan._worker.outcomes import OutcomeBuilder

_STOP_CHECK_INTERVAL = 0.05

shared_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("shared_loop", default=None)
"""The event loop on which the `async def` jobs and hooks of this process run."""


class Runner:
    """Calls a task's function inside the `around_job` hooks, and turns what happens into an outcome.

    `run` and `run_async` never raise. Each must be called in a `contextvars` context of its own. A process
    that the job forks returns from neither.
    """

    def __init__(
        self, registry: Registry, outcome_builder: OutcomeBuilder, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._wrappers = registry.around_job
        self._max_payload = registry.settings.max_payload
        self._outcome_builder = outcome_builder
        self._clock = clock
        # Compared with the kernel's answer after each job, since a fork made in C runs none of Python's hooks.
        self._pid = os.getpid()
        attempt_logs.keep_records()

    def run(self, definition: Definition, job: RunningJob, started: float) -> Outcome:
        end_span = tracing.attempt(job._claim) if tracing.active() else None
        running.set(job)
        try:
            args, kwargs = _arguments(definition, job._claim)
        except BaseException as error:
            return self._end(job, self._outcome_of_bad_arguments(job, started, error), end_span)
        try:
            if self._wrappers:
                with self._wrapped(job):
                    result = _run_if_coroutine(definition.function(*args, **kwargs), job)
            elif (result := definition.function(*args, **kwargs)) is not None:
                result = _run_if_coroutine(result, job)
        except BaseException as error:
            return self._end(job, self._outcome(definition, job, started, None, error), end_span)
        return self._end(job, self._outcome(definition, job, started, result, None), end_span)

    async def run_async(self, definition: Definition, job: RunningJob, started: float) -> Outcome:
        end_span = tracing.attempt(job._claim) if tracing.active() else None
        running.set(job)
        try:
            args, kwargs = _arguments(definition, job._claim)
        except BaseException as error:
            return self._end(job, self._outcome_of_bad_arguments(job, started, error), end_span)
        try:
            if self._wrappers:
                with self._wrapped(job):
                    result = await definition.function(*args, **kwargs)
            else:
                result = await definition.function(*args, **kwargs)
        except BaseException as error:
            return self._end(job, self._outcome(definition, job, started, None, error), end_span)
        return self._end(job, self._outcome(definition, job, started, result, None), end_span)

    def _end(self, job: RunningJob, outcome: Outcome, end_span: Callable[[Outcome], Outcome] | None) -> Outcome:
        # A thread or an asyncio task that the job leaves behind may go on logging in its context.
        job._has_ended = True
        if job._log is not None:
            self._outcome_builder.add_logs(job._claim, outcome, job._log.close())
        return outcome if end_span is None else end_span(outcome)

    @contextmanager
    def _wrapped(self, job: RunningJob) -> Iterator[None]:
        """A wrapper may raise another error in place of the task's, but cannot turn a failure into a success."""
        failure = None
        with ExitStack() as stack:
            for wrapper in self._wrappers:
                with ending_forks():
                    stack.enter_context(wrapper(job))
            try:
                # Or a fork would run the second half of each wrapper, and perhaps commit its transaction.
                with ending_forks():
                    yield
            except BaseException as error:
                failure = error
                # To the wrappers, a run that suspends has ended well.
                if not is_suspension(error):
                    raise
        if failure is not None:
            raise failure

    def _outcome_of_bad_arguments(self, job: RunningJob, started: float, error: BaseException) -> Outcome:
        if os.getpid() != self._pid:
            end_fork(error)
        if isinstance(error, Resplit):
            return Outcome("completed", started, self._clock(), followups=error.jobs)
        span = started, self._clock()
        # A validator of the application's own types can raise anything.
        if not isinstance(error, InvalidPayload):
            return self._outcome_builder.raised(job._claim, error, span)
        return self._outcome_builder.failed_permanently(job._claim, error, span)

    def _outcome(
        self, definition: Definition, job: RunningJob, started: float, result: Any, error: BaseException | None
    ) -> Outcome:
        if os.getpid() != self._pid:
            end_fork(error)
        finished = self._clock()
        # contextlib assigns to an error that passes through a wrapper, which a frozen dataclass refuses.
        while type(error) is FrozenInstanceError and "__traceback__" in str(error) and error.__context__ is not None:
            error = error.__context__
        stop = job._stop
        if stop is None and definition.timeout is not None and finished - started > definition.timeout:
            stop = "timeout"
        calls = job._saved_calls
        if calls is not None:
            calls.has_ended = True
        # A task that sees `cancelled` may return early, so its return is no proof that the work was done.
        if stop is not None:
            stack = self._outcome_builder.stack_of(job._claim, error)
            return self._outcome_builder.stopped(job._claim, stop, (started, finished), stack)
        if calls is None:
            if error is None and result is None:
                return Outcome("completed", started, finished)
            return self._ordinary_outcome(definition, job, started, finished, result, error)
        outcome = step_outcomes.special_outcome(calls, job._claim, error, (started, finished), self._outcome_builder)
        outcome = outcome or self._ordinary_outcome(definition, job, started, finished, result, error)
        return step_outcomes.with_health_of_steps(calls, outcome)

    def _ordinary_outcome(
        self,
        definition: Definition,
        job: RunningJob,
        started: float,
        finished: float,
        result: Any,
        error: BaseException | None,
    ) -> Outcome:
        if error is not None:
            return self._outcome_builder.raised(job._claim, error, (started, finished))
        if result is None:
            return Outcome("completed", started, finished)
        try:
            outcome = Outcome(
                "completed", started, finished, definition.signature.pack_result(result, self._max_payload)
            )
            if (consumer := definition.consumer) is not None and consumer.publish_to is not None:
                outcome.followups = [consumer.publication(job._claim, result)]
            return outcome
        except BaseException as unstorable:
            return self._outcome_builder.failed_permanently(job._claim, unstorable, (started, finished))


def _arguments(definition: Definition, claim: Claim) -> tuple[list[Any], dict[str, Any]]:
    consumer = definition.consumer
    return definition.signature.unpack(claim.payload) if consumer is None else consumer.arguments(claim)


def _run_if_coroutine(result: Any, job: RunningJob) -> Any:
    """A coroutine comes from an `async def` behind a plain decorator. Its clients belong to the shared loop."""
    if type(result) is not CoroutineType:
        return result
    if (loop := shared_loop.get()) is None:
        return asyncio.run(result)
    task = asyncio.run_coroutine_threadsafe(_run_until_stopped(result, job), loop).result()
    return task.result()


async def _run_until_stopped(coroutine: Coroutine[Any, Any, Any], job: RunningJob) -> "asyncio.Task[Any]":
    """Run the coroutine to its end as a task, which is cancelled if the job is told to stop."""
    task = asyncio.create_task(coroutine)
    while not task.done() and job._stop is None:
        await asyncio.wait([task], timeout=_STOP_CHECK_INTERVAL)
    task.cancel()
    await asyncio.wait([task])
    return task
