"""What `@app.task` returns."""

from __future__ import annotations

import functools
from collections.abc import Coroutine, Iterable, Sequence
from contextlib import nullcontext
from itertools import repeat
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, Unpack

from msgspec.structs import replace

from mulligan._contracts.enqueue import AlikeJobs, NewJob
from mulligan._core.errors import ConfigurationError
from mulligan._tasks import tracing
from mulligan._tasks.context import RunningJob, running
from mulligan._tasks.job import Job, in_thread
from mulligan._tasks.options import JobOptions, job_fields

if TYPE_CHECKING:
    from mulligan._tasks.definition import Definition
    from mulligan._tasks.registry import Registry

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class Prepared(Generic[R_co]):
    """A checked and encoded call of a task. `task.prepare(...)` makes one, and `App.enqueue_many` stores it."""

    __slots__ = ("_connection", "_payload", "_template")

    def __init__(self, payload: bytes, template: NewJob, connection: object) -> None:
        self._payload = payload
        self._template = template  # the job, but for its payload
        self._connection = connection

    @property
    def _job(self) -> NewJob:
        return replace(self._template, payload=self._payload)


class Enqueuer(Generic[P, R]):
    """A task together with options for the jobs that it enqueues. `task.using(...)` makes one."""

    def __init__(self, registry: Registry, definition: Definition, options: JobOptions) -> None:
        self._registry = registry
        self._definition = definition
        self._options = options
        config = definition.config
        defaults: dict[str, Any] = {"queue": config.queue, "priority": config.priority}
        self._fields = defaults | job_fields(definition.name, options)
        self._template: NewJob | None = None  # made at the first call, as `meta` needs the task's annotations

    @property
    def _connection(self) -> object:
        return self._options.get("connection") if self._registry.joins_transactions else None

    @property
    def name(self) -> str:
        """The task's name, under which its jobs are stored."""
        return self._definition.name

    def using(self, **options: Unpack[JobOptions]) -> Enqueuer[P, R]:
        """The same task with options for the jobs that it enqueues. The task itself is not changed.

        Example:
            sync.using(delay="10m", key=f"user:{user_id}").enqueue(user_id)

        Args:
            delay: How long from now the job is due: seconds, a `timedelta`, or text such as "10m".
            run_after: When the job is due, as a `datetime` with a time zone. Give this or `delay`.
            priority: Replaces the task's own. A higher one runs first.
            queue: Replaces the task's own.
            expires: A duration from the enqueue, or a `datetime`. No attempt starts after it, and the job dies.
            key: Makes the job unique. While a job of this task with the same key is waiting or running, enqueueing
                returns that job and drops the new arguments.
            key_ttl: How long `key` stays taken after the job ends.
            reference: A label of your own to search by, such as an order id.
            dependency_key: Gives the task's dependency a separate breaker for each value, such as a host.
            order_key: Jobs with the same one, of any task, run one at a time in the order of their enqueues.
            tenant: Whom the job is for. Among jobs of equal priority, tenants take turns.
            debounce: With `key`, merges a burst of calls into one job, which has the newest arguments and is due
                this long after the newest call. A call that comes once the job has started gives one more run.
            max_wait: The longest that `debounce` may delay a job after its first call; by default 10 times that.
            connection: Your connection or session to the store's own database. The job is written in its
                transaction, so a rollback leaves no job.

        Raises:
            ConfigurationError: An option is unknown or invalid.
        """
        return Enqueuer(self._registry, self._definition, self._options | options)

    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> Prepared[R]:
        """Check and encode a call for `App.enqueue_many`. It takes the task's own arguments, and stores nothing.

        Raises:
            InvalidPayload: An argument does not fit the task, is too large, or would not come back equal.
        """
        registry, definition = self._registry, self._definition
        if registry.tasks[definition.name] is not definition:
            registry.require_current(definition)
            self._template = None  # its `meta` may have changed with the new declaration
        if definition.consumer:
            registry.require_stored_jobs(definition)
        payload = definition.signature.pack(args, kwargs, registry.settings.max_payload)
        if self._template is None:
            self._template = NewJob(definition.name, b"", **self._fields, meta=registry.job_meta(definition))
        return Prepared(payload, self._template, self._connection if self._options else None)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        """Store a job that calls the task with these arguments.

        It returns once the job is on disk, or, with `using(connection=...)`, written in your transaction.

        Example:
            job = scrape.enqueue("https://example.com")
            page = job.result(timeout="30s")

        Returns:
            A handle on the job.

        Raises:
            InvalidPayload: An argument does not fit the task, is too large, or would not come back equal.
            StoreError: The store refused the job. It is a `StoreUnavailable` if a later try may work.
        """
        call = self.prepare(*args, **kwargs)
        registry = self._registry
        if registry.transactions is None and not tracing.active():
            # The usual case takes few calls, as each is slow while the caches are cold from the last wait for the disk.
            return Job(registry, registry.job_store().writer.add([call._job], call._connection)[0])
        return _add(registry, [call._job], call._connection)[0]

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        """The async form of `enqueue`. It does not block the event loop, and works with an async `connection`."""
        jobs = await aenqueue_many(self._registry, [self.prepare(*args, **kwargs)])
        return jobs[0]

    def __repr__(self) -> str:
        return f"<Task {self.name}>"


class _DecoratedFunction(Enqueuer[P, R]):
    """The base of `Task` and `AsyncTask`: an enqueuer that has its function's name and docstring."""

    def __init__(self, registry: Registry, definition: Definition) -> None:
        super().__init__(registry, definition, {})
        functools.update_wrapper(self, definition.function, updated=())  # type: ignore[arg-type]

    def _job_for_plain_call(self) -> RunningJob:
        """A placeholder that lets the task use `current_job()` although a plain call is no job."""
        from mulligan._contracts.queue import Claim

        claim = Claim(0, 0, self.name, self._definition.config.queue, b"", 1)
        return running.get() or RunningJob(claim, lambda _: None, self._registry, None)


class Task(_DecoratedFunction[P, R]):
    """A `def` that was registered with `@app.task` or `@app.consume`.

    Example:
        scrape.enqueue(url)  # a worker runs it
        scrape.using(delay="10m").enqueue(url)  # the same, with options
        scrape(url)  # a plain call, here and now, with no retries
    """

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        # No @contextmanager here: it assigns to the exception, which fails on a frozen dataclass.
        token = running.set(self._job_for_plain_call())
        try:
            result: R = self._definition.function(*args, **kwargs)
            return result
        finally:
            running.reset(token)


class AsyncTask(_DecoratedFunction[P, R]):
    """An `async def` that was registered with `@app.task` or `@app.consume`.

    Example:
        await fetch.aenqueue(url)  # a worker runs it
        fetch.enqueue(url)  # the same, from code that is not async
        await fetch(url)  # a plain call, here and now, with no retries
    """

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]:
        async def call() -> R:
            token = running.set(self._job_for_plain_call())
            try:
                result: R = await self._definition.function(*args, **kwargs)
                return result
            finally:
                running.reset(token)

        return call()


def enqueue_many(registry: Registry, calls: Iterable[Prepared[R]]) -> list[Job[R]]:
    jobs, connection = _jobs_and_connection(calls)
    if not jobs:
        return []
    return _add(registry, jobs, connection)


async def aenqueue_many(registry: Registry, calls: Iterable[Prepared[R]]) -> list[Job[R]]:
    jobs, connection = _jobs_and_connection(calls)
    if not jobs:
        return []
    with tracing.enqueueing(jobs) if tracing.active() else nullcontext(jobs) as stored:
        if connection is None and registry.transactions is not None:
            return await registry.transactions.add_async(stored)
        if connection is None:
            ids = await in_thread(lambda: registry.job_store().writer.add(stored))
        else:
            store = await in_thread(registry.job_store)
            ids = await store.writer.add_async(stored, connection)
    return [Job(registry, job_id) for job_id in ids]


def _add(registry: Registry, jobs: Sequence[NewJob], connection: object) -> list[Job[Any]]:
    if not tracing.active():
        return _store(registry, jobs, connection)
    with tracing.enqueueing(jobs) as stored:
        return _store(registry, stored, connection)


def _store(registry: Registry, jobs: Sequence[NewJob], connection: object) -> list[Job[Any]]:
    if connection is None and registry.transactions is not None:
        return registry.transactions.add(jobs)
    return list(map(Job, repeat(registry), registry.job_store().writer.add(jobs, connection)))


def _jobs_and_connection(calls: Iterable[Prepared[Any]]) -> tuple[Sequence[NewJob], object]:
    payloads, templates, connections = [], [], []
    # The calls themselves are not kept. Thousands of them would set off the garbage collector again and again.
    for call in calls:
        if type(call) is not Prepared:
            raise ConfigurationError("enqueue_many takes prepared calls; write task.prepare(...) for each job")
        payloads.append(call._payload)
        templates.append(call._template)
        connections.append(call._connection)
    if not payloads:
        return [], None
    connection = connections[0]
    if [other for other in connections if other is not connection]:
        raise ConfigurationError("enqueue_many is one transaction, so give all its jobs the same connection=")
    if templates.count(templates[0]) == len(templates):
        return AlikeJobs(templates[0], payloads), connection
    return [replace(job, payload=payload) for job, payload in zip(templates, payloads, strict=True)], connection
