"""Inserting new jobs: in batches on a connection of the store's, or one by one in the caller's transaction."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from mulligan._contracts.enqueue import AlikeJobs, NewJob
from mulligan._core.dispatch.batches import MAX_BATCH_BYTES, count_within
from mulligan._stores.sql import unique_keys
from mulligan._stores.sql.database import Columns, Database, Rows, Session, Statement, Statements
from mulligan._stores.sql.insert_forms import (
    DEBOUNCED,
    DEBOUNCED_WITH_ID,
    OR_UPDATE_WAITING_JOB,
    PLAIN,
    WITH_OPTIONS,
    form_of,
    has_no_options,
    plain_row,
    row_with_options,
)

_BATCH_JOBS = 5_000


def _needs_only_an_insert(job: NewJob) -> bool:
    """Whether the job has no unique key and is not debounced."""
    return job.key is None and job.max_wait is None


def insert_and_commit(database: Database, jobs: Sequence[NewJob]) -> Sequence[int]:
    """`insert` in a durable transaction of its own. Where one statement is enough, that is one round trip."""
    if len(jobs) == 1 and _needs_only_an_insert(jobs[0]):
        form, row = form_of(jobs[0])
        return [database.commit_job(form.numbered_sql, row)]
    if isinstance(jobs, AlikeJobs) and _needs_only_an_insert(jobs.template):
        is_one_batch = _batch_length(jobs.payloads) == len(jobs)
        if is_one_batch:
            return _insert_alike(database.commit_jobs, jobs)
    with database.session("durable") as session:
        return insert(session, jobs)


def insert(session: Session, jobs: Sequence[NewJob]) -> list[int]:
    """Insert the jobs, and return their ids. For a job whose key is taken, that is the id of the key's owner."""
    ids: list[int] = []
    for batch in _batches(jobs):
        if isinstance(batch, AlikeJobs) and _needs_only_an_insert(batch.template):
            ids += _insert_alike(session.insert_jobs, batch)
        elif all(map(has_no_options, batch)):
            ids += session.insert_jobs(PLAIN.columns, Rows(PLAIN.row_type, list(map(plain_row, batch))))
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
    rows = [row_with_options(job) for job in ordinary]
    ids: Sequence[int] = []
    if rows and reserved_ids:
        ids = [reserved_ids[position] for position in positions]
        rows = [(*row, job_id) for row, job_id in zip(rows, ids, strict=True)]
        session.insert_jobs({**WITH_OPTIONS.columns, "id": "r.id"}, Rows(f"{WITH_OPTIONS.row_type}, id bigint", rows))
    elif rows:
        ids = session.insert_jobs(WITH_OPTIONS.columns, Rows(WITH_OPTIONS.row_type, rows))
    ids = _apply_keys(session, ordinary, ids)
    return ids if len(ordinary) == len(jobs) else session.run_statements(_with_debounced(jobs, ids, reserved_ids))


def _with_debounced(
    jobs: Sequence[NewJob], ordinary_ids: Sequence[int], reserved_ids: Sequence[int] = ()
) -> Statements[list[int]]:
    """Store the debounced ones among the jobs, once the others are in. Returns the ids of all."""
    newest = {str(job.order_key): position for position, job in enumerate(jobs) if job.max_wait is not None}
    form = DEBOUNCED_WITH_ID if reserved_ids else DEBOUNCED
    waiting_jobs = {}
    # Sorted, so that two batches take their locks in one order.
    for key, position in sorted(newest.items()):
        row = (*row_with_options(jobs[position]), jobs[position].max_wait, *reserved_ids[position : position + 1])
        upsert = f"{form.named_sql} {OR_UPDATE_WAITING_JOB} RETURNING id"
        ((waiting_jobs[key],),) = yield Statement(upsert, form.parameters(row))
    others = iter(ordinary_ids)
    return [next(others) if job.max_wait is None else waiting_jobs[str(job.order_key)] for job in jobs]


def _insert_alike(insert_jobs: Callable[..., Sequence[int]], jobs: AlikeJobs) -> Sequence[int]:
    form, row = form_of(jobs.template)
    shared = form.parameters(row)
    del shared["payload"]
    return insert_jobs(form.alike_columns, Columns("payload bytea", [jobs.payloads]), **shared)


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
    if len(jobs) == 1 and _needs_only_an_insert(jobs[0]):
        form, row = form_of(jobs[0])
        statement = Statement(form.select_sql, form.parameters(row))
        return [(yield from database.insert_job_for_caller(statement, driver))]
    yield from database.verify_caller_connection()
    ids = yield from _insert_one_by_one([job for job in jobs if job.max_wait is None])
    return (yield from _with_debounced(jobs, ids))


def _insert_one_by_one(jobs: Sequence[NewJob]) -> Statements[list[int]]:
    ids = []
    for job in jobs:
        form, row = form_of(job)
        ((job_id,),) = yield Statement(f"{form.named_sql} RETURNING id", form.parameters(row))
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
