"""One consumer's connection to its broker."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from mulligan._contracts.broker_retries import (
    ACK_DEADLINE,
    SHORT_DELAY,
    Republish,
    RetryBackend,
    RetryChannel,
    RetryDelivery,
)
from mulligan._core.data.messages import Message
from mulligan._core.errors import ConfigurationError, MulliganError
from mulligan._core.units import format_duration
from mulligan._tasks import tracing
from mulligan._tasks.consumer import Consumer
from mulligan._worker.fault_log import FaultLog, pause_after

log = logging.getLogger("mulligan.worker")

_INSPECT_EVERY = 2.0
_WARN_EVERY = 30.0
_EARLY = 0.05  # a retry that is due sooner than this runs now
_BURST_TRIES = 4
_EMPTY_CHECKS_TO_DRAIN = 2  # a delivery on its way is in neither the queue's count nor ours
_RESULT_DEADLINE = ACK_DEADLINE - 120


@dataclass(eq=False)
class UnackedDelivery:
    """A delivery that has not been acked, with the loop and the channel that it came through."""

    loop: "ConsumerLoop"
    channel: RetryChannel
    received: RetryDelivery
    received_at: float = field(default_factory=time.monotonic)

    @property
    def can_be_acked(self) -> bool:
        """False once its channel has closed. The broker then delivers the message again."""
        return self.loop.channel is self.channel


class ConsumerLoopOwner(Protocol):
    """Takes a loop's deliveries, and tells it when to stop."""

    closing: bool

    def on_deliveries(self, loop: "ConsumerLoop", deliveries: list[UnackedDelivery]) -> None:
        """Called several times a second, also with none."""


class ConsumerLoop:
    """Receives one consumer's messages, and acks each only once the broker has confirmed its retry or its result.

    It reconnects after a failure. It runs on an event loop; other threads may read its attributes, and call `finish`.
    """

    def __init__(
        self,
        consumer: Consumer,
        backend: RetryBackend,
        prefetch: int,
        delays: Collection[float],
        owner: ConsumerLoopOwner,
        *,
        burst: bool,
    ) -> None:
        self.consumer = consumer
        self.backend = backend
        self.prefetch = prefetch
        self.channel: RetryChannel | None = None
        self.unacked: set[UnackedDelivery] = set()
        self.failed_depth: int | None = None  # the messages in the failed queue
        self.down_since: float | None = time.monotonic()
        self.gave_up = False
        self.paused = False
        self._delays = delays
        self._owner = owner
        self._burst = burst
        self._empty_checks = 0
        self._next_warning_at = 0.0
        self._warned_of_early_retry = False
        self._finishing: set[asyncio.Task[None]] = set()
        self._finish_error: BaseException | None = None
        self._event_loop: asyncio.AbstractEventLoop

    @property
    def drained(self) -> bool:
        """Whether a burst has nothing more to do here."""
        return self.gave_up or (self._empty_checks >= _EMPTY_CHECKS_TO_DRAIN and not self.unacked)

    async def run(self) -> None:
        """Consume until the owner closes and every delivery is settled. A mistake found at start-up is raised."""
        self._event_loop = asyncio.get_running_loop()
        failures = 0
        has_connected = False
        while not (self._owner.closing or self.gave_up):
            try:
                async with self.backend.open(self.consumer.task, self.prefetch, self._delays) as channel:
                    self._on_connected(again=has_connected or failures > 0)
                    failures = 0
                    has_connected = True
                    await self._consume(channel)
            except MulliganError as error:
                if isinstance(error, ConfigurationError) and not has_connected:
                    raise
                failures += 1
                self.down_since = self.down_since or time.monotonic()
                self.gave_up = self._burst and failures >= _BURST_TRIES
                self._warn(error)
                await self._sleep_unless_closing(pause_after(failures))

    def finish(
        self,
        delivery: UnackedDelivery,
        republish: Republish | None,
        results: Sequence[Message] = (),
        on_published: Callable[[], None] | None = None,
    ) -> None:
        """Publish the copy that `republish` describes, or else the `results`, and then ack. Returns at once."""

        def start() -> None:
            if delivery.can_be_acked:
                task = asyncio.create_task(self._publish_and_ack(delivery, republish, results, on_published))
                self._finishing.add(task)
                task.add_done_callback(self._on_finished)

        self._event_loop.call_soon_threadsafe(start)

    async def _sleep_unless_closing(self, seconds: float) -> None:
        wake_at = time.monotonic() + seconds
        while time.monotonic() < wake_at and not self._owner.closing:
            await asyncio.sleep(0.1)

    def _on_connected(self, *, again: bool) -> None:
        downtime = f" after {format_duration(time.monotonic() - self.down_since)}" if again and self.down_since else ""
        log.info("consuming %s%s, with retries via %s", self.consumer.source._name, downtime, self.backend.via)
        self.down_since = None
        self._next_warning_at = 0.0

    async def _consume(self, channel: RetryChannel) -> None:
        self.channel = channel
        inspecting = asyncio.create_task(self._keep_inspecting(channel))
        try:
            while self._finish_error is None:
                self.paused = self._owner.closing
                batch = await (channel.pause() if self.paused else channel.receive())
                deliveries = [UnackedDelivery(self, channel, received) for received in batch]
                self.unacked.update(deliveries)
                self._owner.on_deliveries(self, self._send_back_early(deliveries))
                idle = not (self.unacked or self._finishing)
                if self.paused:
                    if idle:
                        return
                    await asyncio.sleep(0.02)
                elif self._burst:
                    empty = idle and await channel.is_empty()
                    self._empty_checks = self._empty_checks + 1 if empty else 0
            raise self._finish_error
        finally:
            inspecting.cancel()
            self.channel = None
            self._empty_checks = 0
            self._finish_error = None
            self.unacked.clear()
            for task in self._finishing:
                task.cancel()

    async def _keep_inspecting(self, channel: RetryChannel) -> None:
        faults = FaultLog(_WARN_EVERY)
        while True:
            try:
                self.failed_depth = await channel.inspect()
            except MulliganError as error:
                if faults.failed():
                    log.warning("%s (%s is still being consumed)", error, self.consumer.source._name)
            else:
                faults.ended()
            await asyncio.sleep(_INSPECT_EVERY)

    def _send_back_early(self, deliveries: list[UnackedDelivery]) -> list[UnackedDelivery]:
        """Send each retry that is not due yet back to wait, at no cost to its counts. Returns the other deliveries."""
        due = []
        for delivery in deliveries:
            early_by = delivery.received.early_by
            if early_by < _EARLY:
                due.append(delivery)
                continue
            self.finish(delivery, Republish("queue", delay=early_by))
            if early_by > SHORT_DELAY and not self._warned_of_early_retry:
                self._warned_of_early_retry = True
                log.warning(
                    "a retry of %s came back %s early, and waits again; if a policy's pattern matches its delay "
                    "queues, end the pattern with $, as it can also delete the messages of %s",
                    self.consumer.task,
                    format_duration(early_by),
                    self.backend.failed,
                )
        return due

    async def _publish_and_ack(
        self,
        delivery: UnackedDelivery,
        republish: Republish | None,
        results: Sequence[Message],
        on_published: Callable[[], None] | None,
    ) -> None:
        failures = 0
        while True:
            try:
                await self._publish(delivery, republish, results)
                break
            except MulliganError as error:
                self._warn(error)
            if republish is None and time.monotonic() - delivery.received_at > _RESULT_DEADLINE:
                log.warning("a result of %s could not be published, so its message will run again", self.consumer.task)
                republish = Republish("queue")
            elif republish is not None and republish.to == "queue" and not republish.delay:
                # A full queue refuses the copy, and stays full while this delivery uses up the prefetch count.
                republish = republish._replace(delay=SHORT_DELAY)
            failures += 1
            await asyncio.sleep(pause_after(failures))
        if on_published is not None:
            on_published()
        succeeded = True if republish is None else republish.succeeded
        await delivery.channel.finish(delivery.received, succeeded)
        self.unacked.discard(delivery)

    async def _publish(
        self, delivery: UnackedDelivery, republish: Republish | None, results: Sequence[Message]
    ) -> None:
        if republish is not None:
            await delivery.channel.forward(delivery.received, republish)
        elif (sink := self.consumer.publish_to) is not None:
            for result in results:
                await tracing.publish(sink, result)

    def _on_finished(self, task: "asyncio.Task[None]") -> None:
        self._finishing.discard(task)
        error = None if task.cancelled() else task.exception()
        if error is not None and self.channel is not None:
            self._finish_error = error

    def _warn(self, error: MulliganError) -> None:
        if time.monotonic() >= self._next_warning_at:
            self._next_warning_at = time.monotonic() + _WARN_EVERY
            log.warning("%s (trying again; the messages of %s stay in the broker)", error, self.consumer.task)


def run_together(loops: Sequence[ConsumerLoop]) -> None:
    """Run the loops on an event loop in this thread, until all have ended."""

    async def run_all() -> None:
        await asyncio.gather(*(loop.run() for loop in loops))

    asyncio.run(run_all())
