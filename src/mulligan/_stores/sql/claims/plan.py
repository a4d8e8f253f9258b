"""Working out from which lanes, and for which tenants, the next jobs come."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from mulligan._core.dispatch import start_order, tenants
from mulligan._core.dispatch.lane_selection import LaneSelection
from mulligan._core.dispatch.lanes import TENANT, Lane
from mulligan._core.dispatch.start_order import PeekedJob, Peeks, source_of
from mulligan._core.dispatch.tenants import NO_TENANT, TenantCursors
from mulligan._stores.sql.claims import seeks
from mulligan._stores.sql.claims.seeks import ClosedKeys, Slice
from mulligan._stores.sql.database import Session

_AFTER_EVERY_JOB = 1e18
_LARGE_CLAIM = 64


class Plan(NamedTuple):
    """For each of the next jobs, in the order that they should start, the number of the slice that it is in."""

    slices: Sequence[Slice]
    order: Sequence[int]
    is_cut: bool  # more jobs may follow these
    peeked: Mapping[int, int] = {}  # for those of the jobs that were read, by id, the number of the slice
    groups: Mapping[int, Hashable] = {}  # by slice: the cursor of `TenantCursors` that its jobs move


def in_start_order(session: Session, most: Mapping[Lane, int], closed: ClosedKeys | None) -> Plan:
    """By priority and then by due time, down to the first priority that has tenants. `most` bounds each lane."""
    tenant_priorities = [lane.priority for lane in most if lane.keys & TENANT]
    horizon = (-max(tenant_priorities) - 1, _AFTER_EVERY_JOB, 0) if tenant_priorities else None
    lanes = sorted((lane for lane in most if not lane.keys & TENANT), key=lambda lane: lane.position)
    if horizon is None and (len(lanes) == 1 or _first_lane_suffices(session, lanes, most)):
        return Plan([Slice(lanes[0])], [0] * most[lanes[0]], is_cut=False)
    wanted = max(most.values())
    if len(lanes) > wanted:
        horizon = min(horizon or lanes[wanted].position, lanes[wanted].position)
        del lanes[wanted:]
    slices = list(map(Slice, lanes))
    if not slices:
        return Plan([], [], is_cut=True)
    limits = {source: most[lane] for source, lane in enumerate(lanes)}
    peeks = start_order.even_peeks(limits, wanted)
    found = sorted(seeks.peek(session, slices, peeks.depths, closed))
    if deeper := start_order.deeper_peeks(found, peeks, wanted):
        peeks = Peeks(peeks.depths | deeper, limits)
        kept = [job for job in found if source_of(job) not in deeper]
        found = sorted(kept + seeks.peek(session, slices, deeper, closed))
    jobs, is_cut = start_order.certain_part(found, peeks, horizon)
    peeked = _sources_by_id(jobs)
    return Plan(slices, list(peeked.values()), is_cut, peeked)


def _sources_by_id(jobs: Sequence[PeekedJob]) -> dict[int, int]:
    return {job: source for _, _, job, source in jobs}


def _first_lane_suffices(session: Session, lanes: Sequence[Lane], most: Mapping[Lane, int]) -> bool:
    """Whether one lane has all the next jobs, as a backlog has before its retries. Only a large claim asks."""
    first, wanted = lanes[0], max(most.values())
    is_worth_asking = most[first] == wanted >= _LARGE_CLAIM and first.floor is None and not first.keys
    return is_worth_asking and seeks.leads_by(session, first, wanted, lanes[1].position)


def in_turns(
    session: Session,
    most: Mapping[Lane, int],
    closed: ClosedKeys | None,
    selection: LaneSelection,
    cursors: TenantCursors,
) -> Plan:
    """The jobs of lanes that have the same first priority, tenant by tenant. Each tenant's come by due time."""
    by_group: dict[Hashable, list[Lane]] = defaultdict(list)
    for lane in most:
        by_group[lane.priority, selection.group_of(lane)].append(lane)
    plan = _TurnPlanner(session, most, closed)
    orders = [
        plan.add(group, by_group[group], cursors.last_turn(group)) for group in cursors.least_recent_first(by_group)
    ]
    return Plan(plan.slices, tenants.in_rounds(orders), is_cut=True, peeked=plan.peeked, groups=plan.groups)


class _TurnPlanner:
    """Collects the slices of a plan in which tenants take turns."""

    def __init__(self, session: Session, most: Mapping[Lane, int], closed: ClosedKeys | None) -> None:
        self.slices: list[Slice] = []
        self.peeked: dict[int, int] = {}
        self.groups: dict[int, Hashable] = {}
        self._session = session
        self._most = most
        self._closed = closed

    def add(self, group: Hashable, lanes: Sequence[Lane], last_turn: int) -> list[int]:
        """Add the next tenants of lanes that share a cursor, and return the order of their jobs."""
        wanted = max(self._most[lane] for lane in lanes)
        with_tenants = [lane for lane in lanes if lane.keys & TENANT]
        # With many lanes, the same tenants are likely in most of them. Fewer tenants then get more jobs each.
        depth = max(wanted // max(len(with_tenants), 1), 1) + 1
        walks = dict(zip(with_tenants, seeks.next_turns(self._session, with_tenants, last_turn, depth), strict=True))
        walks |= {lane: [NO_TENANT] for lane in lanes if lane not in walks}
        sources: dict[int, list[int]] = {
            turn: [] for turn in tenants.next_turns(walks.values(), depth, last_turn, wanted)
        }
        for lane, turns in walks.items():
            for turn in turns:
                if turn in sources:
                    sources[turn].append(len(self.slices))
                    self.groups[len(self.slices)] = group
                    self.slices.append(Slice(lane, turn))
        share = -(-wanted // max(len(sources), 1))
        return tenants.in_rounds(self._order_of_each(list(sources.values()), share))

    def _order_of_each(self, sources_by_tenant: Sequence[Sequence[int]], share: int) -> list[list[int]]:
        """For each tenant, the slices of its next `share` jobs. One that has a single slice needs no peek."""
        depths = {
            source: min(share, share // len(sources) + 2)
            for sources in sources_by_tenant
            if len(sources) > 1
            for source in sources
        }
        found: dict[int, list[PeekedJob]] = defaultdict(list)
        for job in seeks.peek(self._session, self.slices, depths, self._closed):
            found[source_of(job)].append(job)
        peeks = Peeks(depths, dict.fromkeys(depths, share))
        orders = []
        for sources in sources_by_tenant:
            if len(sources) == 1:
                orders.append([sources[0]] * share)
                continue
            jobs = sorted([job for source in sources for job in found[source]])
            peeked = _sources_by_id(start_order.certain_part(jobs, peeks).jobs[:share])
            self.peeked |= peeked
            orders.append(list(peeked.values()))
        return orders
