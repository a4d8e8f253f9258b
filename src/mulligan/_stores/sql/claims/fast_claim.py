"""A claim in one statement, for the usual case in which there is nothing to decide."""

from collections.abc import Sequence

from mulligan._contracts.queue import Claim, ClaimRequest
from mulligan._core.dispatch.lanes import SUSPECT_BIT, Lane
from mulligan._stores.sql.claims import marks
from mulligan._stores.sql.claims.seeks import LOCK
from mulligan._stores.sql.database import Database
from mulligan._stores.sql.lanes import IN_INDEX_ORDER
from mulligan._stores.sql.promotion import WAITS

_MAX_LANES = 64

_QUEUED = "FROM mulligan.jobs WHERE state = 'queued'"
# From the end of the index, since a backlog leaves its dead entries at the front.
_ONLY_LANE = f"""
    SELECT highest FROM (SELECT lane AS highest {_QUEUED} ORDER BY lane DESC LIMIT 1) AS last_job
    WHERE highest = ANY(:lanes) AND (SELECT lane {_QUEUED} AND lane < highest ORDER BY lane LIMIT 1) IS NULL"""
_SEEK = f"SELECT {marks.LOCK_COLUMNS} {_QUEUED} AND lane = ({_ONLY_LANE}) ORDER BY {IN_INDEX_ORDER} LIMIT :most {LOCK}"
# One of the given lanes holds all the queued jobs, nothing else is due, and nothing is paused.
_CLAIM = f"""
    {marks.MARK_ALL_OR_NONE.replace("{seek}", _SEEK)}
    AND NOT EXISTS (SELECT 1 FROM ({WAITS}) AS waits WHERE scheduled <= 0 OR retry <= 0 OR next_check <= 0)
    AND NOT EXISTS (SELECT 1 FROM mulligan.pause_flags)
    RETURNING {marks.OWN_COLUMNS}"""


class FastClaim:
    """Claims from the lanes that earlier claims have found alone in the store."""

    def __init__(self, database: Database) -> None:
        self.is_promising = False  # whether the last full claim could have been one of these
        self._database = database
        self._lanes: dict[int, Lane] = {}

    def note(self, lanes: Sequence[Lane], request: ClaimRequest) -> None:
        """Learn from the lanes that a full claim has found."""
        self.is_promising = len(lanes) <= 1 and all(_is_plain(lane, request) for lane in lanes)
        if self.is_promising and lanes:
            if len(self._lanes) >= _MAX_LANES:
                self._lanes = {}
            self._lanes[lanes[0].id] = lanes[0]

    def claim(self, request: ClaimRequest) -> list[Claim]:
        """The jobs that a full claim would take, or else none."""
        floors = self._database.floors
        lanes = {lane.id: lane for lane in list(self._lanes.values()) if _is_plain(lane, request)}
        if not lanes or not (request.slots or request.prefetch) or floors.in_use:
            return []
        token = marks.new_token()
        rows = self._database.write_alone(
            _CLAIM,
            token=token,
            worker=request.worker,
            most=request.slots + request.prefetch,
            max_bytes=request.max_bytes,
            floor=floors.due,
            lanes=list(lanes),
        )
        return marks.claims_of(rows, token, lanes)


def _is_plain(lane: Lane, request: ClaimRequest) -> bool:
    """Whether each job of the lane needs a shared slot of this worker, and nothing else."""
    if lane.keys or lane.id & SUSPECT_BIT or not request.serves(lane.task, lane.queue):
        return False
    config = request.tasks[lane.task]
    return not (config.has_limits or config.isolated)
