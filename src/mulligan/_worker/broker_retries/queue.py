"""A job queue whose jobs are a broker's unacked messages."""

from __future__ import annotations

import itertools
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from mulligan._contracts.broker_retries import ACK_DEADLINE, SHORT_DELAY, Republish
from mulligan._contracts.queue import (
    Claim,
    ClaimRequest,
    ClaimResult,
    Outcome,
    ProgressUpdate,
    Settlement,
    SettleResult,
)
from mulligan._core.dispatch.lanes import RETRY_BIT, SUSPECT_BIT, lane_id
from mulligan._core.retries.in_broker import listed_delays
from mulligan._core.settings import TaskConfig
from mulligan._core.units import format_duration
from mulligan._tasks.registry import Registry
from mulligan._worker.broker_retries.local_limiter import LocalLimiter
from mulligan._worker.broker_retries.outcomes import CheckpointWarning, republish_of, results_of, within_longest_delay
from mulligan._worker.dispatcher import Dispatcher
from mulligan._worker.options import WorkerOptions
from mulligan._worker.outcomes import OutcomeBuilder
from mulligan._worker.pool.crash_blame import may_kill_worker
from mulligan._worker.protocol import DeadJob

if TYPE_CHECKING:
    from mulligan._worker.broker_retries.consumer_loop import ConsumerLoop, UnackedDelivery

log = logging.getLogger("mulligan.worker")

MAX_WAIT_TO_START = 60.0
"""A message that has not started by then is swapped for a copy, since its time to be acked runs from its delivery."""


class _BrokerJob(NamedTuple):
    """A delivery, and the claim under which it runs."""

    claim: Claim
    delivery: UnackedDelivery


class BrokerRetryQueue:
    """The `JobQueue` for all of a worker's consumers whose retries wait in a broker. It is false if there is none.

    The dispatcher's thread claims and settles, and the consumer loops' thread calls `on_deliveries`.
    """

    def __init__(self, registry: Registry, options: WorkerOptions, worker: str) -> None:
        self.closing = False
        self._worker = worker
        self._registry = registry
        self._configs = registry.task_configs()
        self._loops: list[ConsumerLoop] = []
        for task in registry.tasks.values():
            consumer = task.consumer
            if consumer and consumer.retry_backend and options.serves(task.config):
                # Only now, since it imports asyncio, which adds 3 MiB to a supervisor.
                from mulligan._worker.broker_retries.consumer_loop import ConsumerLoop

                prefetch = _prefetch_count(task.config, options)
                delays = listed_delays(task.policy)
                self._loops.append(
                    ConsumerLoop(consumer, consumer.retry_backend, prefetch, delays, self, burst=options.burst)
                )
        self.needs_store = not self._loops or self._serves_stored_jobs(options)
        self._limiter = LocalLimiter(self._configs)
        self._lock = threading.Lock()
        self._tokens = itertools.count(1)
        self._waiting: dict[int, _BrokerJob] = {}  # by token
        self._running: dict[int, _BrokerJob] = {}  # by token
        self._redeliveries_in_a_row: Counter[ConsumerLoop] = Counter()
        self._dead_jobs: list[DeadJob] = []
        self._checkpoint_warning = CheckpointWarning()
        self._dispatcher: Dispatcher
        self._wake_supervisor: Callable[[], None]

    def __bool__(self) -> bool:
        return bool(self._loops)

    def _serves_stored_jobs(self, options: WorkerOptions) -> bool:
        tasks = self._registry.tasks.values()
        consumers = [task.consumer for task in tasks if task.consumer and task.consumer.retry_backend]
        broker_tasks = {name for consumer in consumers for name in (consumer.task, consumer.publisher)}
        stored_tasks = self._configs.keys() - broker_tasks
        if not stored_tasks:
            return False
        if options.queues is None:
            return True
        # A job can be enqueued on a queue that no task names.
        broker_queues = {consumer.config.queue for consumer in consumers}
        stored_queues = {self._configs[name].queue for name in stored_tasks}
        return not options.queues <= broker_queues - stored_queues

    @property
    def settled(self) -> bool:
        """Whether every delivery has been acked."""
        return not any(loop.unacked for loop in self._loops)

    @property
    def reached_all(self) -> bool:
        """False if a burst gave up on a broker."""
        return not any(loop.gave_up for loop in self._loops)

    def depths(self) -> dict[str, int]:
        """The number of messages in each failed queue. It is the last one seen, so that an outage clears no alert."""
        return {loop.backend.failed: loop.failed_depth for loop in self._loops if loop.failed_depth is not None}

    def down_since(self) -> float | None:
        """The monotonic time since which no broker has answered, or None while one does."""
        times = [loop.down_since for loop in self._loops if loop.down_since is not None]
        return max(times, default=None) if len(times) == len(self._loops) else None

    def dead_jobs(self) -> list[DeadJob]:
        """Take the jobs whose messages have reached a failed queue since the last call."""
        with self._lock:
            dead_jobs, self._dead_jobs = self._dead_jobs, []
        return dead_jobs

    def announce(self) -> None:
        """Log, at start-up, the options that work differently with no store."""
        for loop in self._loops:
            name = loop.consumer.task
            config = self._configs[name]
            if config.dependency or config.limits:
                log.info("the breaker, retry budget and limits of %s hold for each worker, not for all together", name)
            timeout = self._registry.tasks[name].timeout
            if timeout is None or timeout >= ACK_DEADLINE:
                log.warning(
                    "%s may run for %s, when RabbitMQ by default takes its message back; "
                    "shorten timeout=, or raise the broker's consumer_timeout",
                    name,
                    format_duration(ACK_DEADLINE),
                )

    def run(self, dispatcher: Dispatcher, wake_supervisor: Callable[[], None]) -> None:
        """Run the consumer loops. Returns once `closing` is set and every delivery is settled."""
        self._dispatcher = dispatcher
        self._wake_supervisor = wake_supervisor
        if self._loops:
            from mulligan._worker.broker_retries.consumer_loop import run_together

            run_together(self._loops)
            wake_supervisor()

    def on_deliveries(self, loop: ConsumerLoop, deliveries: list[UnackedDelivery]) -> None:
        lost: list[Settlement] = []
        now = time.monotonic()
        with self._lock:
            for delivery in deliveries:
                claim = self._claim_for(delivery)
                if self._was_lost(delivery):
                    self._running[claim.token] = _BrokerJob(claim, delivery)
                    lost.append((claim, OutcomeBuilder.lost(claim, (now, now))))
                elif may_kill_worker(claim) and self._has_job_that_may_kill_worker():
                    # Waiting here, it would share the blame if the other one kills the worker.
                    loop.finish(delivery, Republish("queue", delay=SHORT_DELAY))
                else:
                    self._waiting[claim.token] = _BrokerJob(claim, delivery)
            self._return_unstartable(loop, now)
        # The count must be in the broker before the message runs again, or one that kills the worker never ends.
        self._dispatcher.settle_now(lost)
        if deliveries or loop.drained:
            self._dispatcher.hint()

    def _was_lost(self, delivery: UnackedDelivery) -> bool:
        """Whether a worker died with this message unacked.

        A restarted broker marks a whole classic queue as redelivered. A lost worker's messages come first, so only the
        start of a run of redeliveries counts.
        """
        loop = delivery.loop
        if not delivery.received.redelivered:
            self._redeliveries_in_a_row[loop] = 0
            return False
        self._redeliveries_in_a_row[loop] += 1
        return self._redeliveries_in_a_row[loop] <= 2 * loop.prefetch

    def _has_job_that_may_kill_worker(self) -> bool:
        jobs = itertools.chain(self._waiting.values(), self._running.values())
        return any(may_kill_worker(job.claim) for job in jobs)

    def _return_unstartable(self, loop: ConsumerLoop, now: float) -> None:
        """Send back to their queue the loop's waiting messages that will not start here soon."""
        budget_wait = self._limiter.retry_budget_wait(loop.consumer.task)
        for claim, delivery in [job for job in self._waiting.values() if job.delivery.loop is loop]:
            if loop.paused or not delivery.can_be_acked or now - delivery.received_at > MAX_WAIT_TO_START:
                log.debug("job %d %s has not started, and goes back to its queue", claim.id, claim.task)
                delay = 0.0
            elif budget_wait > SHORT_DELAY and claim.lane & RETRY_BIT:
                # Retries that wait for their budget would use up the prefetch count, and keep new messages out.
                delay = min(budget_wait, MAX_WAIT_TO_START)
            else:
                continue
            loop.finish(delivery, Republish("queue", delay=delay))
            del self._waiting[claim.token]

    def _claim_for(self, delivery: UnackedDelivery) -> Claim:
        state = delivery.received.state
        job = delivery.loop.consumer.raw_job(delivery.received.delivery)
        lane = lane_id(job.queue, job.task)
        if state.counters.retries:
            lane |= RETRY_BIT
        if state.suspect:
            lane |= SUSPECT_BIT
        return Claim(
            id=state.job,
            token=next(self._tokens),
            task=job.task,
            queue=job.queue,
            payload=job.payload,
            attempt=state.attempts + 1,
            lane=lane,
            priority=job.priority,
            stored_counters=msgspec.json.encode(state.counters),
            meta=job.meta,
            in_broker=True,
        )

    def claim(self, request: ClaimRequest) -> ClaimResult:
        with self._lock:
            waiting = [job.claim for job in self._waiting.values() if job.delivery.can_be_acked]
            running = [job.claim for job in self._running.values()]
            result = self._limiter.admit(waiting, running, request)
            for claim in result.claims:
                self._running[claim.token] = self._waiting.pop(claim.token)
        return result

    def settle(
        self,
        settlements: Sequence[Settlement],
        clock: float,
        release: str | None = None,
        tasks: Mapping[str, TaskConfig] | None = None,
    ) -> SettleResult:
        """Waits for no broker. What is unconfirmed is unacked, so the prefetch count bounds it."""
        result = SettleResult([], [])
        with self._lock:
            for claim, outcome in self._limiter.observe(settlements):
                delivery = self._running.pop(claim.token).delivery
                if outcome.kind is None:
                    self._waiting[claim.token] = _BrokerJob(claim, delivery)
                    result.applied.append((claim, outcome))
                elif not delivery.can_be_acked:
                    result.refused.append((claim, outcome))
                else:
                    applied = within_longest_delay(claim, outcome, delivery.loop.backend)
                    # The event loop is closed if the broker went away while the worker was stopping.
                    with suppress(RuntimeError):
                        self._finish(claim, applied, delivery)
                    result.applied.append((claim, applied))
        return result

    def _finish(self, claim: Claim, outcome: Outcome, delivery: UnackedDelivery) -> None:
        if outcome.decision is None:
            delivery.loop.finish(delivery, None, results_of(outcome))
            return
        republish = republish_of(delivery.received.state, outcome, outcome.decision)
        on_published = None
        if republish.to == "failed" and republish.state and self._registry.on_dead:
            dead_job = DeadJob(claim, outcome, self._worker, republish.state.first_attempt or 0, time.time())
            on_published = partial(self._report_death, dead_job)
        delivery.loop.finish(delivery, republish, on_published=on_published)

    def _report_death(self, dead_job: DeadJob) -> None:
        with self._lock:
            self._dead_jobs.append(dead_job)
        self._wake_supervisor()

    def save_progress(self, updates: Sequence[ProgressUpdate]) -> None:
        self._checkpoint_warning.check(updates)

    def claims_of(self, worker: str) -> list[tuple[Claim, bool]]:
        """There is nothing to reconcile: a claim made in memory cannot go astray, and nothing cancels one."""
        return []

    def drained(self, request: ClaimRequest) -> bool:
        return all(loop.drained for loop in self._loops)


def _prefetch_count(config: TaskConfig, options: WorkerOptions) -> int:
    """What can run at once, and one more, so that other workers get the rest."""
    processes = max(options.processes, options.max_processes)
    slots = processes if config.isolated else processes * options.concurrency
    if config.limits and config.limits.concurrency:
        slots = min(slots, config.limits.concurrency)
    return slots + 1
