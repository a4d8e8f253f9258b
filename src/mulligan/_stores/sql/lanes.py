"""Finding the lanes that have queued jobs, with one index seek for each however long it is."""

from collections.abc import Collection

from mulligan._core.dispatch.lanes import (
    ALL_IDS,
    DEPENDENCY_KEY,
    FORMAT_1_IDS,
    ORDER_KEY,
    TENANT,
    Floor,
    Lane,
    ids_of_queue,
)
from mulligan._stores.sql.database import Rows, Session
from mulligan._stores.sql.floors import SLACK, Level

IN_INDEX_ORDER = "claim_priority DESC, turn, run_at, id"
KEYS = f"""(CASE WHEN j.dependency_key = '' THEN 0 ELSE {DEPENDENCY_KEY} END
    + CASE WHEN j.order_key IS NULL THEN 0 ELSE {ORDER_KEY} END
    + CASE WHEN j.tenant IS NULL THEN 0 ELSE {TENANT} END)"""
"""`Lane.keys` of the job `j`."""

_LANE_COLUMNS = f"j.lane, j.task, j.queue, {KEYS}, j.claim_priority, j.run_at, j.id"
_QUEUED = "FROM mulligan.jobs WHERE state = 'queued'"
_HEAD = f"SELECT ctid {_QUEUED} AND lane >= {{}} AND lane < r.stop ORDER BY lane, {IN_INDEX_ORDER} LIMIT 1"
# It skips from the first job of each lane to the next. Not with ">", for which SQLite reads through the lane itself.
_IN_RANGE = f"""
    WITH RECURSIVE heads (last_lane, task, queue, keys, priority, run_at, job) AS (
        SELECT {_LANE_COLUMNS} FROM mulligan.jobs j WHERE j.ctid = ({_HEAD.format("r.start")})
        UNION ALL
        SELECT {_LANE_COLUMNS} FROM heads CROSS JOIN mulligan.jobs j WHERE j.ctid = ({_HEAD.format("last_lane + 1")})
    )
    SELECT * FROM heads"""

_FIRST_OF_LEVEL = f"""
    SELECT {_LANE_COLUMNS} FROM mulligan.jobs j
    WHERE state = 'queued' AND lane = r.lane AND {{}} ORDER BY {IN_INDEX_ORDER} LIMIT 1"""
_FROM_FLOOR = _FIRST_OF_LEVEL.format(
    "claim_priority = r.priority AND turn = 0 AND (run_at, id) >= (r.floor_at, r.floor_job)"
)
_FROM_FLOOR_OF_TENANTS = _FIRST_OF_LEVEL.format("claim_priority = r.priority AND run_at >= r.floor_at")
_NEXT_LEVEL = _FIRST_OF_LEVEL.format("claim_priority < r.priority")
_LEVEL_COLUMNS = "lane bigint, priority integer, floor_at float8, floor_job bigint"


def find(session: Session, queues: Collection[str] | None = None) -> list[Lane]:
    """The lanes of these queues, or of all, looking from the front of each."""
    ranges = [ALL_IDS] if queues is None else {FORMAT_1_IDS, *map(ids_of_queue, queues)}
    bounds = Rows("start bigint, stop bigint", [(ids.start, ids.stop) for ids in ranges])
    found = [Lane(*row) for row in session.for_each("{seek}", _IN_RANGE, bounds)]
    return found if queues is None else [lane for lane in found if lane.queue in queues]


def next_levels(session: Session, lanes: Collection[Lane]) -> list[Lane]:
    """For each lane that has jobs of a lower priority, the first of those."""
    return [Lane(*row) for row in session.for_each("{seek}", _NEXT_LEVEL, _level_rows(lanes))]


def find_from_floors(session: Session) -> list[Lane]:
    """The known levels that have jobs above their floors. Raises each floor to what it finds."""
    levels = session.floors.levels
    known = list(levels.values())
    limit = Floor(session.now() - SLACK)
    plain = [lane for lane in known if not lane.keys & TENANT]
    rows = session.for_each("{seek}", _FROM_FLOOR, _level_rows(plain))
    rows += session.for_each("{seek}", _FROM_FLOOR_OF_TENANTS, _level_rows(set(known) - set(plain)))
    firsts = {Level(lane.id, lane.priority): lane for lane in [Lane(*row) for row in rows]}
    found = []
    for lane in known:
        level = Level(lane.id, lane.priority)
        first = firsts.get(level)
        if first is None:
            levels[level] = lane._replace(floor=limit)
            continue
        # The first job of a lane of tenants is not its oldest, so that floor stays.
        floor = lane.floor if lane.keys & TENANT else min(Floor(first.run_at, first.job), limit)
        levels[level] = first._replace(floor=floor)
        found.append(levels[level])
    return found


def oldest_of_level(session: Session, lane: Lane) -> Floor:
    """The highest floor that is below all the jobs of the lane's first priority."""
    if not lane.keys & TENANT:
        return Floor(lane.run_at, lane.job)
    oldest = session.value(
        f"SELECT min(run_at) {_QUEUED} AND lane = :lane AND claim_priority = :priority",
        lane=lane.id,
        priority=lane.priority,
    )
    return Floor(lane.run_at if oldest is None else oldest)


def _level_rows(lanes: Collection[Lane]) -> Rows:
    return Rows(_LEVEL_COLUMNS, [(lane.id, lane.priority, *(lane.floor or Floor())) for lane in lanes])
