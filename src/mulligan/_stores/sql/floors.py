"""Floors: where this process starts its index seeks during a long transaction elsewhere in PostgreSQL.

Such a transaction keeps the index entries of every job that has changed since it began, and a seek from the front of an
index reads them all. A seek from a floor skips them. What commits below a floor is found by the next look from the
front; see `claims/long_transactions.py`.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from mulligan._core.dispatch.lanes import Floor, Lane

MAX_LEVELS = 256
SLACK = 0.5  # a floor stays this far behind the clock, for the enqueues that have yet to commit

_NONE = Floor().run_at


class Level(NamedTuple):
    """The jobs of one lane that have one priority."""

    lane: int
    priority: int


class Floors:
    """The floors of one store. Unless `in_use`, every seek starts at the front."""

    def __init__(self) -> None:
        self.in_use = False
        self.due = _NONE  # no scheduled job, retry or check is due before this
        self.running_since = _NONE
        self.running_before: list[int] = []  # the running jobs that were claimed before `running_since`
        self.levels: dict[Level, Lane] = {}  # each level that has had jobs lately, as a lane with a floor

    def remember(self, lanes: Collection[Lane]) -> None:
        """Note the levels that have jobs, which may be empty at the moment when floors come into use."""
        if self.in_use or len(lanes) > MAX_LEVELS:
            return
        if len(self.levels) > MAX_LEVELS:
            self.levels = {}
        for lane in lanes:
            self.levels.setdefault(Level(lane.id, lane.priority), lane)

    def stop_using(self) -> None:
        self.in_use = False
        self.due = self.running_since = _NONE
        self.running_before = []

    def lower(self, requeued: Iterable[Sequence[Any]]) -> None:
        """Make room for jobs that go back to their old places, each given as (lane, priority, run_at)."""
        if not self.in_use:
            return
        for lane_id, priority, run_at in requeued:
            lane = self.levels.get(Level(lane_id, priority))
            if lane is not None and lane.floor is not None and run_at <= lane.floor.run_at:
                self.levels[Level(lane_id, priority)] = lane._replace(floor=Floor(run_at))
