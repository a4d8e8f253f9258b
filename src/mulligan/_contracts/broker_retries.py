"""What a worker asks of a broker in which a consumer's retries wait."""

from collections.abc import Collection
from contextlib import AbstractAsyncContextManager
from typing import Literal, NamedTuple, Protocol

from mulligan._contracts.sources import Delivery
from mulligan._core.failures.failure import Failure
from mulligan._core.retries.decisions import RetryCounters

JOB_IDS = range(10**14, 10**15)
"""A message's job id is drawn from these at random. A store can have such ids too: see `Claim.in_broker`."""

DEFAULT_TIMEOUT = 25 * 60.0
ACK_DEADLINE = 30 * 60.0
"""After this long, a broker with default settings takes a delivery back."""

SHORT_DELAY = 1.0
"""For a message that is sent back to its queue, and must not return at once."""


class RetryState(NamedTuple):
    """The state of a job, which travels with its message."""

    job: int
    counters: RetryCounters
    attempts: int
    suspect: bool
    first_attempt: int | None


class RetryDelivery(NamedTuple):
    """A delivery, with the state that its headers carry."""

    delivery: Delivery
    state: RetryState
    redelivered: bool
    early_by: float = 0.0  # the seconds until it is due, if its wait ended too soon


class Republish(NamedTuple):
    """Where a copy of a message goes: back to its queue after `delay`, or to the failed queue."""

    to: Literal["queue", "failed"]
    state: RetryState | None = None  # None leaves the headers as they are
    delay: float = 0.0
    failure: Failure | None = None
    priority: int | None = None
    succeeded: bool | None = None  # None if the attempt proved nothing


class RetryChannel(Protocol):
    """One connection that consumes a queue. Nothing is ever nacked, as that counts against a delivery limit."""

    async def receive(self) -> list[RetryDelivery]:
        """As `Reader.receive`. After a failure the channel cannot be used."""

    async def pause(self) -> list[RetryDelivery]:
        """Stop the flow of messages, and return those that were already on their way."""

    async def is_empty(self) -> bool: ...

    async def forward(self, retry_delivery: RetryDelivery, republish: Republish) -> None:
        """Return once the broker has confirmed the copy. After a failure it can be called again."""

    async def finish(self, retry_delivery: RetryDelivery, succeeded: bool | None) -> None:
        """Ack, and tell whoever replayed the message how its attempt went."""

    async def inspect(self) -> int:
        """Repair the routes that can break unnoticed, and return the depth of the failed queue.

        It may be slow or fail, and neither affects the other methods.
        """


class RetryBackend(Protocol):
    """One way of keeping a queue's retries in its broker, such as TTL queues."""

    via: str  # as in `retry_via=`
    failed: str  # the failed queue's name
    longest_delay: float

    def open(self, task: str, window: int, delays: Collection[float]) -> AbstractAsyncContextManager[RetryChannel]:
        """Connect, and prepare for the `delays` known ahead. A lasting mistake is a `ConfigurationError`."""
