"""Which lanes a worker may take from, and what one job of each uses up."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

from mulligan._core.dispatch.lanes import FLAG_BITS, SUSPECT_BIT, Lane
from mulligan._core.dispatch.limiters import Limiter, Limiters, lane_limiters
from mulligan._core.settings import TaskConfig

Costs = tuple[tuple[str, float], ...]
"""What one job takes of each thing that can run out: a worker's slots, a rate's starts, a machine's GPUs."""


def resource(name: str) -> str:
    """The name of a `--resource` among the other things that can run out."""
    return f"resource {name}"


class LaneSelection:
    """The lanes that no breaker or limit holds, and the room that their jobs share.

    `room` is what the worker has free, as `ClaimRequest.room` gives it.
    """

    def __init__(
        self, lanes: Iterable[Lane], tasks: Mapping[str, TaskConfig], room: Mapping[str, float], limiters: Limiters
    ) -> None:
        self.lanes: list[Lane] = []
        self.probing: dict[Limiter, list[Lane]] = {}  # those of `lanes` that are behind a breaker whose probe is due
        self.has_backlog = False  # some lane waits for nothing but room in a worker
        self.wait: float | None = None  # the seconds until a lane that is held may open
        self._tasks = tasks
        self._limiters = limiters
        self._room: dict[str, float] = defaultdict(float, room)
        self._costs: dict[int, Costs] = {}
        # Lanes that differ only in their queues are considered once.
        alike: dict[Hashable, list[Lane]] = defaultdict(list)
        for lane in lanes:
            alike[lane.task, lane.keys, lane.id & FLAG_BITS].append(lane)
        for group in alike.values():
            self._consider(group)

    def __bool__(self) -> bool:
        return any(map(self._fits, set(self._costs.values())))

    def __contains__(self, lane: Lane) -> bool:
        return lane.id in self._costs

    def fits(self, lane: Lane) -> int:
        """How many more jobs of the lane there is room for."""
        return self._fits(self._costs[lane.id])

    def fits_of_each(self, lanes: Iterable[Lane]) -> list[int]:
        """`fits`, for many lanes."""
        costs = [self._costs[lane.id] for lane in lanes]
        fits = {distinct: self._fits(distinct) for distinct in set(costs)}
        return list(map(fits.__getitem__, costs))

    def cost_the_same(self, lanes: Iterable[Lane]) -> bool:
        """Whether a job of any of these lanes uses up the same room."""
        return len({self._costs[lane.id] for lane in lanes}) == 1

    def spend(self, lane: Lane, jobs: int) -> None:
        for name, amount in self._costs[lane.id]:
            self._room[name] -= amount * jobs

    def take(self, lane: Lane) -> bool:
        """Spend the room for one job of the lane, if there is enough.

        A job that finds too little of something reserves what is left of it, so lighter jobs cannot starve it.
        """
        room, costs = self._room, self._costs[lane.id]
        has_room = True
        for name, amount in costs:
            if room[name] < amount:
                room[name] = 0
                has_room = False
        if has_room:
            for name, amount in costs:
                room[name] -= amount
        return has_room

    def group_of(self, lane: Lane) -> Hashable:
        """A value that is equal for lanes that have room at the same times."""
        config = self._tasks[lane.task]
        limited = [limiter.id for limiter in lane_limiters(lane, config) if limiter.limits.counts_starts]
        return _pool_of(lane, config), *limited, *config.uses

    def _fits(self, costs: Iterable[tuple[str, float]]) -> int:
        return max(0, min(int(self._room[name] // amount) for name, amount in costs))

    def _consider(self, lanes: Sequence[Lane]) -> None:
        """Select lanes that have the same task, keys and flags, unless they are held."""
        lane, config = lanes[0], self._tasks[lanes[0].task]
        pool = _pool_of(lane, config)
        costs: list[tuple[str, float]] = [(pool, 1)]
        limiters = lane_limiters(lane, config)
        if config.has_limits:
            allowances = self._limiters.allowances(limiters, lane.id)
            if closed := [allowance for _, allowance in allowances if not allowance.room]:
                self._wait_for([allowance.until for allowance in closed if allowance.until is not None])
                return
            for limiter, allowance in allowances:
                name = allowance.capacity_key(limiter.id)
                self._room[name] = allowance.room
                costs.append((name, 1))
            if pool == "shared":
                costs.append(("limited", 1))
        self.has_backlog = True
        # A lane that lacks only a resource is selected too, so that it can reserve what frees up.
        if self._fits(costs):
            costs += [(resource(name), amount) for name, amount in config.uses.items()]
            self._costs |= dict.fromkeys([lane.id for lane in lanes], tuple(costs))
            self.lanes += lanes
            for limiter in filter(self._limiters.is_open, limiters):
                self.probing.setdefault(limiter, []).extend(lanes)

    def _wait_for(self, opening_times: Sequence[float]) -> None:
        if opening_times:
            wait = max(opening_times) - self._limiters.now
            self.wait = wait if self.wait is None else min(self.wait, wait)


def _pool_of(lane: Lane, config: TaskConfig) -> str:
    """Which of a worker's children run the lane's jobs."""
    if config.isolated:
        return "isolated"
    return "suspects" if lane.id & SUSPECT_BIT else "shared"
