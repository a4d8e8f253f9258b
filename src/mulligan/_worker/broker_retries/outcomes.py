"""What an attempt's outcome means for a message whose retries wait in its broker."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from mulligan._contracts.broker_retries import Republish, RetryBackend, RetryState
from mulligan._contracts.meta import read_meta
from mulligan._contracts.queue import Claim, Outcome, ProgressUpdate
from mulligan._core.data import payloads
from mulligan._core.data.messages import Message
from mulligan._core.failures.failure import failure_of
from mulligan._core.jobs import Attempt, JobInfo
from mulligan._core.retries.decisions import Decision
from mulligan._core.units import format_duration, instant
from mulligan._tasks.registry import Registry
from mulligan._worker.protocol import DeadJob

log = logging.getLogger("mulligan.worker")


class CheckpointWarning:
    """Warns, once, that checkpoints are dropped. A message has nowhere to keep them, nor its progress."""

    def __init__(self) -> None:
        self._given = False

    def check(self, updates: Sequence[ProgressUpdate]) -> None:
        if not self._given and any(update.checkpoint for update in updates):
            self._given = True
            log.warning('checkpoint() saves nothing while retries wait in the broker; it needs retry_via="store"')


def within_longest_delay(claim: Claim, outcome: Outcome, backend: RetryBackend) -> Outcome:
    """The outcome, changed to a death if it asks for a longer wait than the broker can give."""
    if outcome.decision is None or (outcome.decision.delay or 0) <= backend.longest_delay:
        return outcome
    reason = f"the broker cannot wait longer than {format_duration(backend.longest_delay)}"
    failure = outcome.failure or failure_of(claim.task, "DelayTooLong", reason)
    return replace(outcome, decision=Decision("dead", note=reason), failure=failure)


def republish_of(state: RetryState, outcome: Outcome, decision: Decision) -> Republish:
    """The copy to publish of a message that did not complete."""
    dead = decision.state == "dead"
    failed = dead or outcome.kind in ("failed", "timed_out")
    counters = decision.counters or state.counters
    if not dead and (failed or outcome.kind == "snoozed"):
        # A broker's restart counts as a loss too, and this message has shown that it kills no worker.
        counters = replace(counters, losses=0)
    started_at = int(time.time() - (time.monotonic() - outcome.started))
    return Republish(
        to="failed" if dead else "queue",
        state=RetryState(state.job, counters, state.attempts + 1, decision.suspect, state.first_attempt or started_at),
        delay=decision.delay or 0.0,
        failure=outcome.failure if failed else None,
        priority=decision.priority,
        succeeded=False if failed else None,
    )


def results_of(outcome: Outcome) -> list[Message]:
    """What a completed attempt sends to `publish_to`."""
    from mulligan._tasks.consumer import result_message

    messages = []
    for job in outcome.followups or ():
        [body], kwargs = payloads.unpack(job.payload)
        messages.append(result_message(body, **kwargs, trace=read_meta(job.meta).trace))
    return messages


def dead_job_info(registry: Registry, dead_job: DeadJob) -> JobInfo:
    """What the `on_dead` hooks are told of a message that went to a failed queue. It has the last attempt only."""
    claim = dead_job.claim
    outcome = dead_job.outcome
    failure = outcome.failure
    consumer = registry.tasks[claim.task].consumer
    assert consumer is not None
    assert failure is not None
    # A body that cannot be decoded is the argument as it came.
    args: list[Any] = [claim.payload]
    with suppress(Exception):
        args, _ = consumer.arguments(claim)
    first_started_at = instant(dead_job.first_attempt)
    died_at = instant(dead_job.died_at)
    duration = outcome.finished - outcome.started
    attempt = Attempt(
        number=claim.attempt,
        outcome=outcome.kind or "failed",
        started_at=instant(dead_job.died_at - duration),
        finished_at=died_at,
        worker=dead_job.worker,
        exception_class=failure.exception_class,
        exception_message=failure.message,
        traceback=failure.traceback,
        rule=outcome.decision.rule if outcome.decision else None,
    )
    return JobInfo(
        id=str(claim.id),
        task=claim.task,
        queue=claim.queue,
        state="dead",
        args=tuple(args),
        kwargs={},
        attempts=(attempt,),
        progress=None,
        reference=None,
        priority=claim.priority,
        created_at=first_started_at,
        run_at=None,
        started_at=first_started_at,
        finished_at=died_at,
        error=f"{failure.exception_class}: {failure.message}",
    )
