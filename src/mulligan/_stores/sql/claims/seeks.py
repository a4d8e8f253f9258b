"""The index seeks of a claim: peeking at queued jobs, finding the next tenants, and locking jobs."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import starmap
from typing import Any, NamedTuple, cast

import msgspec

from mulligan._core.dispatch.lanes import Floor, Lane, StartPosition
from mulligan._core.dispatch.start_order import PeekedJob
from mulligan._core.dispatch.tenants import NO_TENANT
from mulligan._stores.sql.database import Row, Rows, Session
from mulligan._stores.sql.lanes import IN_INDEX_ORDER

SIZE = "length(payload) + coalesce(length(checkpoint), 0) + coalesce(length(meta), 0)"
LOCK = "FOR UPDATE SKIP LOCKED"
# The state is compared through an expression, or PostgreSQL may scan the index of queued jobs for it.
STILL_QUEUED = "state || '' = 'queued'"

_NO_FLOOR = Floor()
_LANE_COLUMNS = "source integer, depth integer, lane bigint"
_PART_COLUMNS = f"{_LANE_COLUMNS}, priority integer, turn integer, floor_at float8, floor_job bigint"
_CANDIDATE_COLUMNS = f"-claim_priority, run_at, id, lane, {SIZE}, task, dependency_key, order_key, tenant"


class Slice(NamedTuple):
    """What one seek reads: a whole lane, or with `turn` its jobs of one tenant that have its first priority."""

    lane: Lane
    turn: int | None = None

    @property
    def is_whole_lane(self) -> bool:
        return self.turn is None and self.lane.floor is None


class ClosedKeys(NamedTuple):
    """Keys whose jobs cannot run, and which a seek passes over."""

    dependency_keys: set[str]
    order_keys: set[str]


class Candidate(msgspec.Struct, frozen=True, order=True, gc=False):
    """A queued job that this transaction has locked."""

    negated_priority: int
    run_at: float
    id: int
    lane: int
    size: int
    task: str
    dependency_key: str
    order_key: str | None
    tenant: str | None


def peek(
    session: Session, slices: Sequence[Slice], depths: Mapping[int, int], closed: ClosedKeys | None
) -> list[PeekedJob]:
    """The first jobs of some slices. A slice's number is its source, by which `depths` goes too."""
    rows = seek(session, slices, depths, closed, "{seek}", "-claim_priority, run_at, id, r.source", "")
    return cast(list[PeekedJob], rows)


def lock(
    session: Session,
    slices: Sequence[Slice],
    depths: Mapping[int, int],
    peeked: Mapping[int, int],
    closed: ClosedKeys | None,
) -> dict[int, list[Candidate]]:
    """Lock the first jobs of some slices that nobody else has locked. They come last first, by the slice's number.

    `peeked` has the slice's number for each job whose id is known. Where all those can be locked, no seek is needed.
    """
    found: dict[int, list[Candidate]] = {source: [] for source in depths}
    for job in lock_by_id(session, list(peeked)):
        source = peeked[job.id]
        if job.lane == slices[source].lane.id:
            found[source].append(job)
    short = {source: depth for source, depth in depths.items() if len(found[source]) < depth}
    found |= {source: [] for source in short}
    for source, *fields in seek(session, slices, short, closed, "{seek}", f"r.source, {_CANDIDATE_COLUMNS}", LOCK):
        found[source].append(Candidate(*fields))
    for candidates in found.values():
        candidates.sort(reverse=True)
    return found


def lock_by_id(session: Session, ids: list[int]) -> list[Candidate]:
    """Lock those of the jobs that are still queued and that nobody else has locked, in the order given."""
    if not ids:
        return []
    sql = f"SELECT {_CANDIDATE_COLUMNS} FROM mulligan.jobs WHERE id = ANY(:ids) AND {STILL_QUEUED} {LOCK}"
    by_id = {candidate.id: candidate for candidate in starmap(Candidate, session.run_prepared(sql, ids=ids))}
    return [by_id[job] for job in ids if job in by_id]


def leads_by(session: Session, lane: Lane, jobs: int, position: StartPosition) -> bool:
    """Whether a lane with no floor has this many jobs that start before `position`."""
    rows = session.run_prepared(
        f"""SELECT -claim_priority, run_at, id FROM mulligan.jobs
            WHERE state = 'queued' AND lane = :lane
            ORDER BY {IN_INDEX_ORDER} LIMIT 1 OFFSET :others""",
        lane=lane.id,
        others=jobs - 1,
    )
    return bool(rows) and tuple(rows[0]) < position


def next_turns(session: Session, lanes: Sequence[Lane], after: int, depth: int) -> list[list[int]]:
    """For each lane, up to `depth` turns after `after` that have jobs of its first priority, going round at the end."""
    walks: list[list[int]] = [[] for _ in lanes]
    for low, high in ((after, _LAST_TURN), (-1, after)):
        data = [
            (source, lane.id, lane.priority, (lane.floor or _NO_FLOOR).run_at, depth - len(walks[source]))
            for source, lane in enumerate(lanes)
            if len(walks[source]) < depth and low < high
        ]
        rows = Rows("source integer, lane bigint, priority integer, floor_at float8, depth integer", data)
        for source, turn in session.for_each("{seek}", _WALK, rows, low=low, high=high):
            walks[source].append(turn)
    return walks


_LAST_TURN = 2**31 - 1
_NEXT_TURN = """
    SELECT turn FROM mulligan.jobs
    WHERE state = 'queued' AND lane = r.lane AND claim_priority = r.priority
      AND turn > {} AND turn <= :high AND run_at >= r.floor_at
    ORDER BY turn LIMIT 1"""
_WALK = f"""
    WITH RECURSIVE turns (last, number) AS (
        SELECT ({_NEXT_TURN.format(":low")}), 1
        UNION ALL
        SELECT ({_NEXT_TURN.format("last")}), number + 1 FROM turns WHERE last IS NOT NULL AND number < r.depth
    )
    SELECT r.source, last FROM turns WHERE last IS NOT NULL"""


def seek(
    session: Session,
    slices: Sequence[Slice],
    depths: Mapping[int, int],
    closed: ClosedKeys | None,
    sql: str,
    columns: str,
    locking: str,
    /,
    **params: Any,
) -> list[Row]:
    """Run `sql`, whose `{seek}` selects `columns` of the first jobs of the slices. All or none are whole lanes."""
    if not depths:
        return []
    is_whole_lane = slices[0].is_whole_lane
    if is_whole_lane:
        rows = Rows(_LANE_COLUMNS, [(source, depth, slices[source].lane.id) for source, depth in depths.items()])
    else:
        rows = Rows(_PART_COLUMNS, [_part_row(source, depth, slices[source]) for source, depth in depths.items()])
    if closed is not None:
        params |= {"closed_dependency_keys": list(closed.dependency_keys), "closed_order_keys": list(closed.order_keys)}
    return session.for_each(sql, _seek_sql(columns, locking, is_whole_lane, closed is not None), rows, **params)


def _part_row(source: int, depth: int, jobs: Slice) -> Row:
    lane, turn = jobs
    return source, depth, lane.id, lane.priority, turn or NO_TENANT, *(lane.floor or _NO_FLOOR)


@lru_cache
def _seek_sql(columns: str, locking: str, is_whole_lane: bool, skips_closed: bool) -> str:
    where = "state = 'queued' AND lane = r.lane"
    if not is_whole_lane:
        where += " AND claim_priority = r.priority AND turn = r.turn AND (run_at, id) >= (r.floor_at, r.floor_job)"
    if skips_closed:
        where += """ AND NOT (dependency_key = ANY(:closed_dependency_keys)
                              OR coalesce(order_key, '') = ANY(:closed_order_keys))"""
    return f"SELECT {columns} FROM mulligan.jobs WHERE {where} ORDER BY {IN_INDEX_ORDER} LIMIT r.depth {locking}"
