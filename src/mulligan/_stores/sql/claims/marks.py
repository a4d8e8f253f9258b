"""Marking queued jobs as running, and making their claims."""

import secrets
from collections.abc import Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

from mulligan._contracts.queue import ORDER_LINK, PARENT_LINK, UNIQUE_KEY_LINK, Claim
from mulligan._core.dispatch.lanes import Lane
from mulligan._stores.sql.claims import seeks
from mulligan._stores.sql.claims.seeks import LOCK, SIZE, STILL_QUEUED, Candidate, Slice
from mulligan._stores.sql.database import Row, Rows, Session, among

_LINKS = f"""
    CASE WHEN key IS NULL THEN 0 ELSE {UNIQUE_KEY_LINK} END + CASE WHEN order_key IS NULL THEN 0 ELSE {ORDER_LINK} END
    + CASE WHEN gather IS NULL THEN 0 ELSE {PARENT_LINK} END"""
CLAIM_COLUMNS = f"""
    id, token, task, queue, payload, attempts + 1, lane, claim_priority, run_at, dependency_key, retry_counters,
    checkpoint, meta, :now - expires_at, {_LINKS}"""
"""The fields of a `Claim`."""

COLUMNS_BEYOND_LANE = f"""
    -claim_priority, run_at, id, lane, payload, attempts + 1, dependency_key, retry_counters, checkpoint, meta,
    :now - expires_at, {_LINKS}"""
"""What a job's lane does not tell of its claim. These rows sort into start order."""

# Most jobs are on their first attempt, and have nothing but a small payload. Any other gets NULL for its payload.
_SIMPLE_JOB_COLUMNS = """
    -claim_priority, run_at, id, lane,
    CASE WHEN attempts = 0 AND length(payload) <= :share
              AND coalesce(retry_counters, length(checkpoint), length(meta), expires_at, key, gather) IS NULL
         THEN payload END"""
_ID, _PAYLOAD = itemgetter(2), itemgetter(4)

_MARK_UNORDERED = "UPDATE mulligan.jobs SET state = 'running', token = :token, worker = :worker, claimed_at = :now"
"""For queued jobs with no ordering key. It names few columns, since SQLite visits the index of each that is named."""
MARK_CLAIMED = f"{_MARK_UNORDERED}, parked_on = NULL, debounce_until = NULL"
_MARK_ORDERED = f"{MARK_CLAIMED}, holds_order = CASE WHEN order_key IS NULL THEN 0 ELSE 1 END"

LOCK_COLUMNS = f"ctid AS address, {SIZE} AS size"
MARK_ALL_OR_NONE = f"""
    {_MARK_UNORDERED} WHERE ctid = ANY(CAST((
        SELECT CASE WHEN sum(size) <= :max_bytes THEN array_agg(address) END FROM ({{seek}}) AS chosen) AS tid[]))"""
"""Marks the jobs whose `LOCK_COLUMNS` the query `{seek}` selects, unless together they are too large."""


class Claimant(NamedTuple):
    """The worker that jobs are marked for, and by id the lanes that they may be in."""

    worker: str
    lanes: Mapping[int, Lane]


class _Query(Protocol):
    """Runs `sql`, in which `{seek}` stands for a query of `columns` of some queued jobs."""

    def __call__(self, sql: str, columns: str, locking: str, /, **params: Any) -> list[Row]: ...


def new_token() -> int:
    return secrets.randbits(63)


def claims_of(rows: Sequence[Row], token: int, lanes: Mapping[int, Lane]) -> list[Claim]:
    """The claims, in start order, for rows of `COLUMNS_BEYOND_LANE`."""
    return [
        Claim(job, token, lane.task, lane.queue, payload, attempt, lane_id, -negated_priority, run_at, *other_fields)
        for negated_priority, run_at, job, lane_id, payload, attempt, *other_fields in sorted(map(tuple, rows))
        for lane in [lanes[lane_id]]
    ]


def _claims_of_simple_jobs(rows: Sequence[Row], token: int, lanes: Mapping[int, Lane]) -> list[Claim]:
    """Like `claims_of`, for rows of `_SIMPLE_JOB_COLUMNS` that all have their payloads."""
    return [
        Claim(job, token, lane.task, lane.queue, payload, 1, lane_id, -negated_priority, run_at)
        for negated_priority, run_at, job, lane_id, payload in sorted(map(tuple, rows))
        for lane in [lanes[lane_id]]
    ]


def claim_locked(session: Session, jobs: Sequence[Candidate], claimant: Claimant) -> list[Claim]:
    """Claim jobs that this transaction has locked, in the order given."""
    if not jobs:
        return []
    ids, token = [job.id for job in jobs], new_token()
    mark = _MARK_ORDERED if [job for job in jobs if job.order_key is not None] else _MARK_UNORDERED
    if session.is_sole_writer:
        is_chosen, chosen = among(ids)
        rows = session.run(f"SELECT {COLUMNS_BEYOND_LANE} FROM mulligan.jobs WHERE {is_chosen}", **chosen)
        session.run(f"{mark} WHERE {is_chosen}", **chosen, token=token, worker=claimant.worker)
    else:
        sql = f"{mark} WHERE id = ANY(:ids) RETURNING {COLUMNS_BEYOND_LANE}"
        rows = session.run_prepared(sql, ids=ids, token=token, worker=claimant.worker)
    by_id = {claim.id: claim for claim in claims_of(rows, token, claimant.lanes)}
    return [by_id[job] for job in ids]


def claim_first(session: Session, jobs: Slice, most: int, claimant: Claimant, max_bytes: int) -> list[Claim]:
    """Claim the first jobs of a slice that has no keys. It takes none if together they may be over `max_bytes`."""
    return _claim_all_or_none(session, partial(seeks.seek, session, [jobs], {0: most}, None), most, claimant, max_bytes)


def claim_peeked(session: Session, lane_of: Mapping[int, int], claimant: Claimant, max_bytes: int) -> list[Claim]:
    """Like `claim_first`, for jobs that are given by id with their lanes. It passes over those that others have."""

    def query(sql: str, columns: str, locking: str, /, **params: Any) -> list[Row]:
        if session.is_sole_writer:
            is_chosen, chosen = among(lane_of)
            seek = f"SELECT {columns} FROM mulligan.jobs WHERE {is_chosen}"
            return session.run(sql.replace("{seek}", seek), **chosen, **params)
        seek = f"SELECT {columns} FROM mulligan.jobs WHERE id = r.job AND lane = r.lane AND {STILL_QUEUED} {locking}"
        return session.for_each(sql, seek, Rows("job bigint, lane bigint", list(lane_of.items())), **params)

    return _claim_all_or_none(session, query, len(lane_of), claimant, max_bytes)


def _claim_all_or_none(session: Session, query: _Query, most: int, claimant: Claimant, max_bytes: int) -> list[Claim]:
    if session.is_sole_writer:
        return _read_then_mark(session, query, most, claimant, max_bytes)
    token = new_token()
    sql = f"{MARK_ALL_OR_NONE} RETURNING {COLUMNS_BEYOND_LANE}"
    rows = query(sql, LOCK_COLUMNS, LOCK, max_bytes=max_bytes, token=token, worker=claimant.worker)
    return claims_of(rows, token, claimant.lanes)


def _read_then_mark(session: Session, query: _Query, most: int, claimant: Claimant, max_bytes: int) -> list[Claim]:
    """With no locks to take, plain statements cost a third less than one with RETURNING."""
    token = new_token()
    rows = query("{seek}", _SIMPLE_JOB_COLUMNS, "", share=max_bytes // most)
    is_chosen, chosen = among(list(map(_ID, rows)))
    if None in map(_PAYLOAD, rows):
        jobs = f"FROM mulligan.jobs WHERE {is_chosen}"
        select = f"SELECT {COLUMNS_BEYOND_LANE} {jobs} AND (SELECT sum({SIZE}) {jobs}) <= :max_bytes"
        claims = claims_of(session.run(select, **chosen, max_bytes=max_bytes), token, claimant.lanes)
    else:
        claims = _claims_of_simple_jobs(rows, token, claimant.lanes)
    if claims:
        session.run(f"{_MARK_UNORDERED} WHERE {is_chosen}", **chosen, token=token, worker=claimant.worker)
    return claims
