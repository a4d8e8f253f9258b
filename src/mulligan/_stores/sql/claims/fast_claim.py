"""Claims of one or two statements, for the usual cases in which there is nothing to decide."""

from collections.abc import Sequence

from mulligan._contracts.queue import ClaimRequest, ClaimResult
from mulligan._core.dispatch.lanes import SUSPECT_BIT, Lane
from mulligan._stores.sql.claims import marks
from mulligan._stores.sql.claims.seeks import LOCK
from mulligan._stores.sql.database import Database
from mulligan._stores.sql.lanes import IN_INDEX_ORDER
from mulligan._stores.sql.promotion import WAITS

_MAX_LANES = 64

_QUEUED = "FROM mulligan.jobs WHERE state = 'queued'"
# From the end of the index, since a backlog leaves its dead entries at the front.
_HIGHEST_LANE = f"SELECT lane AS highest {_QUEUED} ORDER BY lane DESC LIMIT 1"
_LOOK = f"SELECT ({_HIGHEST_LANE}), waits.* FROM ({WAITS}) AS waits"
_ONLY_LANE = f"""
    SELECT highest FROM ({_HIGHEST_LANE}) AS last_job
    WHERE highest = ANY(:lanes) AND (SELECT lane {_QUEUED} AND lane < highest ORDER BY lane LIMIT 1) IS NULL"""
_SEEK = f"SELECT {marks.LOCK_COLUMNS} {_QUEUED} AND lane = ({_ONLY_LANE}) ORDER BY {IN_INDEX_ORDER} LIMIT :most {LOCK}"
# One of the given lanes holds all the queued jobs, nothing else is due, and nothing is paused.
_CLAIM = f"""
    {marks.MARK_ALL_OR_NONE.replace("{seek}", _SEEK)}
    AND NOT EXISTS (SELECT 1 FROM ({WAITS}) AS waits WHERE scheduled <= 0 OR retry <= 0 OR next_check <= 0)
    AND NOT EXISTS (SELECT 1 FROM mulligan.pause_flags)
    RETURNING {marks.COLUMNS_BEYOND_LANE}"""


class FastClaim:
    """Answers for an empty store, and claims from the lanes that full claims have found alone in it."""

    def __init__(self, database: Database) -> None:
        self._last_claim_was_simple = False  # whether the last full claim could have been one of these
        self._database = database
        self._lanes: dict[int, Lane] = {}

    def note(self, lanes: Sequence[Lane], request: ClaimRequest) -> None:
        """Learn from the lanes that a full claim has found."""
        self._last_claim_was_simple = len(lanes) <= 1 and all(_needs_only_a_slot(lane, request) for lane in lanes)
        if self._last_claim_was_simple and lanes:
            if len(self._lanes) >= _MAX_LANES:
                self._lanes = {}
            self._lanes[lanes[0].id] = lanes[0]

    def claim(self, request: ClaimRequest, *, expects_jobs: bool) -> ClaimResult | None:
        """What a full claim would give, or None if it takes one to tell."""
        if not self._last_claim_was_simple or self._database.floors.in_use:
            return None
        if expects_jobs and (result := self._take(request)):
            return result
        rows = self._database.run_alone("seek", _LOOK, floor=self._database.floors.due)
        if not rows:
            return None
        highest_lane, *waits = rows[0]
        next_due = min((wait for wait in waits if wait is not None), default=None)
        if next_due is not None and next_due <= 0:
            return None
        if highest_lane is None:
            self._database.use_idle_time()
            return ClaimResult([], next_due=next_due)
        return self._take(request) if highest_lane in self._lanes and not expects_jobs else None

    def _take(self, request: ClaimRequest) -> ClaimResult | None:
        lanes = {lane.id: lane for lane in list(self._lanes.values()) if _needs_only_a_slot(lane, request)}
        most = request.slots + request.prefetch
        if not (lanes and most):
            return None
        token = marks.new_token()
        rows = self._database.run_alone(
            "write",
            _CLAIM,
            token=token,
            worker=request.worker,
            most=most,
            max_bytes=request.max_bytes,
            floor=self._database.floors.due,
            lanes=list(lanes),
        )
        if not rows:
            return None
        return ClaimResult(marks.claims_of(rows, token, lanes), more_queued=len(rows) == most, has_backlog=True)


def _needs_only_a_slot(lane: Lane, request: ClaimRequest) -> bool:
    """Whether each job of the lane needs a shared slot of this worker, and nothing else."""
    if lane.keys or lane.id & SUSPECT_BIT or not request.serves(lane.task, lane.queue):
        return False
    config = request.tasks[lane.task]
    return not (config.has_limits or config.isolated)
