"""Inserting new jobs: as a batch in a transaction of the store's, or one by one in the caller's."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from mulligan._contracts.enqueue import AlikeJobs, NewJob
from mulligan._core.dispatch.batches import MAX_BATCH_BYTES, count_within
from mulligan._core.dispatch.lanes import keys_of, lane_id
from mulligan._core.dispatch.tenants import turn_of
from mulligan._stores.sql import unique_keys
from mulligan._stores.sql.database import Columns, Database, Row, Rows, Session, Statement, Statements

_BATCH_JOBS = 5_000


class _Insert:
    """A form of the INSERT. `inputs` has the type of each value sent. `columns` are SQL over those, as `r.NAME`."""

    def __init__(self, inputs: Mapping[str, str], columns: Mapping[str, str]) -> None:
        self.inputs = inputs
        self.columns = columns
        self.row_type = ", ".join(f"{name} {kind}" for name, kind in inputs.items())

    def _with_parameters(self, sql: str) -> str:
        """The SQL with a `:name` parameter for each input."""

        def parameter(match: re.Match[str]) -> str:
            name = match[1]
            return f"CAST(:{name} AS float8)" if self.inputs[name] == "float8" else f":{name}"

        return re.sub(r"\br\.(\w+)", parameter, sql)

    @cached_property
    def alike_columns(self) -> Mapping[str, str]:
        """`columns` for `AlikeJobs`, with a `:name` parameter for each input but the payload."""
        return {name: sql if name == "payload" else self._with_parameters(sql) for name, sql in self.columns.items()}

    @cached_property
    def named_sql(self) -> str:
        """For one job, with a `:name` parameter for each input."""
        values = self._with_parameters(", ".join(self.columns.values()))
        return f"INSERT INTO mulligan.jobs AS j ({', '.join(self.columns)}) VALUES ({values})"

    @cached_property
    def select_sql(self) -> str:
        """Like `named_sql`, in a form to which a WHERE can be added."""
        values = self._with_parameters(", ".join(self.columns.values()))
        return f"INSERT INTO mulligan.jobs ({', '.join(self.columns)}) SELECT {values}"

    @cached_property
    def numbered_sql(self) -> str:
        """For one job, with `:1` for the first input."""
        positions = {name: position for position, name in enumerate(self.inputs, 1)}
        return re.sub(r":(?!now\b)(\w+)", lambda match: f":{positions[match[1]]}", self.named_sql)


_PLAIN = _Insert(
    {"task": "text", "queue": "text", "lane": "bigint", "priority": "integer", "payload": "bytea"},
    {
        "task": "r.task",
        "queue": "r.queue",
        "lane": "r.lane",
        "priority": "r.priority",
        "claim_priority": "r.priority",
        "payload": "r.payload",
        "created_at": ":now",
        "run_at": ":now",
        "state": "'queued'",
    },
)
_DUE = "greatest(:now + r.delay, coalesce(r.run_after, 0))"
_WITH_OPTIONS = _Insert(
    {
        **_PLAIN.inputs,
        "delay": "float8",
        "run_after": "float8",
        "expires_in": "float8",
        "expires_at": "float8",
        "key": "text",
        "reference": "text",
        "dependency_key": "text",
        "meta": "bytea",
        "order_key": "text",
        "tenant": "text",
        "turn": "integer",
        "parent": "bigint",
        "gather": "bigint",
    },
    {
        **_PLAIN.columns,
        "run_at": _DUE,
        "state": f"CASE WHEN {_DUE} > :now THEN 'scheduled' ELSE 'queued' END",
        "expires_at": "coalesce(r.expires_at, :now + r.expires_in)",
        "key": "r.key",
        "reference": "r.reference",
        "dependency_key": "r.dependency_key",
        "meta": "r.meta",
        "order_key": "r.order_key",
        "tenant": "r.tenant",
        "turn": "r.turn",
        "parent": "r.parent",
        "gather": "r.gather",
    },
)
_DEBOUNCED = _Insert(
    {**_WITH_OPTIONS.inputs, "max_wait": "float8"}, {**_WITH_OPTIONS.columns, "debounce_until": ":now + r.max_wait"}
)
_DEBOUNCED_WITH_ID = _Insert({**_DEBOUNCED.inputs, "id": "bigint"}, {**_DEBOUNCED.columns, "id": "r.id"})
_FROM_NEWEST_CALL = (
    *("payload", "meta", "reference", "expires_at"),
    *("queue", "lane", "priority", "claim_priority", "dependency_key", "tenant", "turn"),
)
_NEW_DUE = "least(excluded.run_at, j.debounce_until)"
# The update locks the job, so no worker starts it before the newest call commits.
_OR_UPDATE_WAITING_JOB = f"""
    ON CONFLICT (order_key) WHERE debounce_until IS NOT NULL DO UPDATE SET
        {", ".join(f"{name} = excluded.{name}" for name in _FROM_NEWEST_CALL)},
        run_at = {_NEW_DUE}, state = CASE WHEN {_NEW_DUE} > :now THEN 'scheduled' ELSE 'queued' END, parked_on = NULL"""


def _is_plain(job: NewJob) -> bool:
    """Whether the job has no option but its queue and priority."""
    has_time = not (job.run_after is job.expires_in is job.expires_at is None)
    has_key = job.key or job.dependency_key or job.order_key or job.tenant
    return not (has_time or has_key or job.delay or job.reference or job.meta or job.parent)


def _plain_row(job: NewJob) -> Row:
    return job.task, job.queue, lane_id(job.queue, job.task), job.priority, job.payload


def _row_with_options(job: NewJob) -> Row:
    return (
        job.task,
        job.queue,
        lane_id(job.queue, job.task, keys_of(job.dependency_key, job.order_key, job.tenant)),
        job.priority,
        job.payload,
        job.delay,
        job.run_after,
        job.expires_in,
        job.expires_at,
        job.key,
        job.reference,
        job.dependency_key,
        job.meta,
        job.order_key,
        job.tenant,
        turn_of(job.tenant),
        job.parent,
        job.gather,
    )


def _form_of(job: NewJob) -> tuple[_Insert, Row]:
    return (_PLAIN, _plain_row(job)) if _is_plain(job) else (_WITH_OPTIONS, _row_with_options(job))


def _is_always_added(job: NewJob) -> bool:
    """Whether the job has no unique key and is not debounced, so that an INSERT is all that it needs."""
    return job.key is None and job.max_wait is None


def insert_and_commit(database: Database, jobs: Sequence[NewJob]) -> Sequence[int]:
    """`insert` in a durable transaction of its own. Where one statement is enough, that is one round trip."""
    if len(jobs) == 1 and _is_always_added(jobs[0]):
        form, row = _form_of(jobs[0])
        return [database.insert_job(form.numbered_sql, row)]
    if isinstance(jobs, AlikeJobs) and _is_always_added(jobs.template) and _batch_length(jobs.payloads) == len(jobs):
        return _insert_alike(database, jobs)
    with database.session("durable") as session:
        return insert(session, jobs)


def insert(session: Session, jobs: Sequence[NewJob]) -> list[int]:
    """Insert the jobs, and return their ids. For a job whose key is taken, that is the id of the key's owner."""
    ids: list[int] = []
    for batch in _batches(jobs):
        if isinstance(batch, AlikeJobs) and _is_always_added(batch.template):
            ids += _insert_alike(session, batch)
        else:
            ids += _insert_with_options(session, batch)
    session.wake_workers()
    return ids


def insert_reserved(session: Session, jobs: Sequence[NewJob], reserved_ids: Sequence[int]) -> list[int]:
    """`insert` under ids from `Session.reserve_ids`."""
    ids: list[int] = []
    for batch in _batches(jobs):
        ids += _insert_with_options(session, batch, reserved_ids[len(ids) : len(ids) + len(batch)])
    session.wake_workers()
    return ids


def _insert_with_options(session: Session, jobs: Sequence[NewJob], reserved_ids: Sequence[int] = ()) -> Sequence[int]:
    positions = [position for position, job in enumerate(jobs) if job.max_wait is None]
    ordinary = [jobs[position] for position in positions]
    rows = [_row_with_options(job) for job in ordinary]
    ids: Sequence[int] = []
    if rows and reserved_ids:
        ids = [reserved_ids[position] for position in positions]
        rows = [(*row, job_id) for row, job_id in zip(rows, ids, strict=True)]
        session.insert_jobs({**_WITH_OPTIONS.columns, "id": "r.id"}, Rows(f"{_WITH_OPTIONS.row_type}, id bigint", rows))
    elif rows:
        ids = session.insert_jobs(_WITH_OPTIONS.columns, Rows(_WITH_OPTIONS.row_type, rows))
    ids = _apply_keys(session, ordinary, ids)
    return ids if len(ordinary) == len(jobs) else session.run_statements(_with_debounced(jobs, ids, reserved_ids))


def _with_debounced(
    jobs: Sequence[NewJob], ordinary_ids: Sequence[int], reserved_ids: Sequence[int] = ()
) -> Statements[list[int]]:
    """Store the debounced ones among the jobs, once the others are in. Returns the ids of all."""
    newest = {str(job.order_key): position for position, job in enumerate(jobs) if job.max_wait is not None}
    form = _DEBOUNCED_WITH_ID if reserved_ids else _DEBOUNCED
    waiting_jobs = {}
    # Sorted, so that two batches take their locks in one order.
    for key, position in sorted(newest.items()):
        row = (*_row_with_options(jobs[position]), jobs[position].max_wait, *reserved_ids[position : position + 1])
        upsert = f"{form.named_sql} {_OR_UPDATE_WAITING_JOB} RETURNING id"
        ((waiting_jobs[key],),) = yield Statement(upsert, dict(zip(form.inputs, row, strict=True)))
    others = iter(ordinary_ids)
    return [next(others) if job.max_wait is None else waiting_jobs[str(job.order_key)] for job in jobs]


def _insert_alike(target: Session | Database, jobs: AlikeJobs) -> Sequence[int]:
    form, row = _form_of(jobs.template)
    shared = dict(zip(form.inputs, row, strict=True))
    return target.insert_jobs(form.alike_columns, Columns("payload bytea", [jobs.payloads]), **shared)


def _batches(jobs: Sequence[NewJob]) -> Iterator[Sequence[NewJob]]:
    payloads = jobs.payloads if isinstance(jobs, AlikeJobs) else [job.payload for job in jobs]
    start = 0
    while start < len(jobs):
        end = start + _batch_length(payloads, start)
        yield jobs[start:end]
        start = end


def _batch_length(payloads: Sequence[bytes], start: int = 0) -> int:
    """How many jobs one statement takes, counted from `start`."""
    return count_within(list(map(len, payloads[start : start + _BATCH_JOBS])), MAX_BATCH_BYTES)


class _WantedKey(NamedTuple):
    """A key, and the new job that asks for it. The job goes in first, and is deleted if the key is taken."""

    key: str
    job: int
    ttl: float


def _wanted_keys(jobs: Sequence[NewJob], ids: Sequence[int]) -> list[_WantedKey]:
    """The first job with each key. Sorted, so that two batches take their locks in one order."""
    wanted: dict[str, _WantedKey] = {}
    for job, job_id in zip(jobs, ids, strict=True):
        if job.key is not None:
            wanted.setdefault(job.key, _WantedKey(job.key, job_id, job.key_ttl))
    return sorted(wanted.values())


def _final_ids(jobs: Sequence[NewJob], ids: Sequence[int], owners: Mapping[str, int]) -> list[int]:
    return [job_id if job.key is None else owners[job.key] for job, job_id in zip(jobs, ids, strict=True)]


def _apply_keys(session: Session, jobs: Sequence[NewJob], ids: Sequence[int]) -> Sequence[int]:
    wanted = _wanted_keys(jobs, ids)
    if not wanted:
        return ids
    take = unique_keys.TAKE.format(values="SELECT r.key, r.job, r.ttl FROM {rows} WHERE true")
    rows = session.run(take, Rows("key text, job bigint, ttl float8", wanted))
    final = _final_ids(jobs, ids, {key: owner for key, owner in rows})  # noqa: C416
    if duplicates := sorted(set(ids) - set(final)):
        session.run("DELETE FROM mulligan.jobs WHERE id = ANY(:ids)", ids=duplicates)
    return final


def insert_statements(database: Database, jobs: Sequence[NewJob], driver: object) -> Statements[list[int]]:
    """`insert` as single statements, for the caller's connection. `driver` is as in `CallerConnection`."""
    if len(jobs) == 1 and _is_always_added(jobs[0]):
        form, row = _form_of(jobs[0])
        statement = Statement(form.select_sql, dict(zip(form.inputs, row, strict=True)))
        return [(yield from database.insert_job_for_caller(statement, driver))]
    yield from database.verify_caller_connection()
    ids = yield from _insert_one_by_one([job for job in jobs if job.max_wait is None])
    return (yield from _with_debounced(jobs, ids))


def _insert_one_by_one(jobs: Sequence[NewJob]) -> Statements[list[int]]:
    ids = []
    for job in jobs:
        form, row = _form_of(job)
        ((job_id,),) = yield Statement(f"{form.named_sql} RETURNING id", dict(zip(form.inputs, row, strict=True)))
        ids.append(job_id)
    owners = {}
    for wanted in _wanted_keys(jobs, ids):
        # The upsert would lock a taken key until the application commits, and the worker that ends its job would wait.
        found = yield Statement(unique_keys.OWNER, {"key": wanted.key})
        if not found:
            found = yield Statement(unique_keys.TAKE.format(values="VALUES (:key, :job, :ttl)"), wanted._asdict())
        owners[wanted.key] = found[0][-1]
        if owners[wanted.key] != wanted.job:
            yield Statement(unique_keys.KEEP_FROM_STARTING, {"job": owners[wanted.key]})
    final = _final_ids(jobs, ids, owners)
    for duplicate in sorted(set(ids) - set(final)):
        yield Statement("DELETE FROM mulligan.jobs WHERE id = :job RETURNING id", {"job": duplicate})
    return final
