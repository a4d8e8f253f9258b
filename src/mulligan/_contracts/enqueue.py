"""Adding jobs to a store."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, overload

import msgspec


class NewJob(msgspec.Struct, gc=False):
    """A job to be stored, with its arguments encoded. `delay` and `expires_in` count from the store's clock."""

    task: str
    payload: bytes
    queue: str = "default"
    priority: int = 0
    delay: float = 0.0
    run_after: float | None = None
    expires_in: float | None = None
    expires_at: float | None = None
    key: str | None = None
    key_ttl: float = 0.0
    reference: str | None = None
    dependency_key: str = ""
    meta: bytes | None = None
    order_key: str | None = None
    tenant: str | None = None
    max_wait: float | None = None  # set if the job is debounced; `delay` is then the debounce time
    parent: int | None = None
    gather: int | None = None


class AlikeJobs(Sequence[NewJob]):
    """Jobs that differ only in their payloads, as those of a batch usually do. A store need not make each of them."""

    def __init__(self, template: NewJob, payloads: Sequence[bytes]) -> None:
        self.template = template
        self.payloads = payloads

    def __len__(self) -> int:
        return len(self.payloads)

    @overload
    def __getitem__(self, place: int) -> NewJob: ...

    @overload
    def __getitem__(self, place: slice) -> "AlikeJobs": ...

    def __getitem__(self, place: int | slice) -> "NewJob | AlikeJobs":
        if isinstance(place, slice):
            return AlikeJobs(self.template, self.payloads[place])
        return msgspec.structs.replace(self.template, payload=self.payloads[place])


class Resplit(Exception):
    """A message that could not be split when it arrived now can. These jobs take its place."""

    def __init__(self, jobs: list[NewJob]) -> None:
        self.jobs = jobs


class Reservation(NamedTuple):
    """An id that is kept for a job which is stored later, and the job that has its key at present, if any."""

    id: int
    key_owner: int | None


class JobWriter(Protocol):
    """The part of a store that producers use."""

    def add(self, jobs: Sequence[NewJob], connection: object = None) -> list[str]:
        """Store all or none, synced to disk, or else inside the transaction of the caller's `connection`.

        A job whose key is taken is not added; its place in the answer holds the id of the job that has the key.
        A debounced job replaces the arguments of the one with its `order_key` that has not started, if there is one.
        """

    async def add_async(self, jobs: Sequence[NewJob], connection: object = None) -> list[str]: ...

    def reserve(self, jobs: Sequence[NewJob]) -> list[Reservation]:
        """Keep an id for each job, and store none of them."""

    def add_reserved(self, jobs: Sequence[NewJob], reservations: Sequence[Reservation]) -> list[str]:
        """Like `add`, under the ids that `reserve` gave."""

    def backlog(self, task: str, queue: str, most: int) -> int:
        """The task's queued and blocked jobs, counted up to `most`."""
