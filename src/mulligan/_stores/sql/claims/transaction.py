"""One claim: taking jobs from the front of the open lanes, and parking those whose keys are closed."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import islice

from mulligan._contracts.queue import Claim, ClaimRequest, claim_sizes
from mulligan._core.dispatch.lane_selection import LaneSelection
from mulligan._core.dispatch.lanes import TENANT, Lane
from mulligan._core.dispatch.limiters import Admission, Limiter, Limiters, lane_limiters
from mulligan._core.dispatch.tenants import TenantCursors
from mulligan._stores.sql import limiters, probes
from mulligan._stores.sql.claims import marks, plan, seeks
from mulligan._stores.sql.claims.key_check import KeyCheck
from mulligan._stores.sql.claims.marks import Claimant
from mulligan._stores.sql.claims.plan import Plan
from mulligan._stores.sql.claims.seeks import Candidate, ClosedKeys
from mulligan._stores.sql.database import Session

_MAX_PARKED = 1_000
_MAX_PASSES = 12
_WIDENING = 4


def shared_limiters(lanes: Iterable[Lane], request: ClaimRequest) -> set[Limiter]:
    """The limiters that hold whole lanes."""
    one_of_each_kind = {(lane.task, lane.keys): lane for lane in lanes}.values()
    return {limiter for lane in one_of_each_kind for limiter in lane_limiters(lane, request.tasks[lane.task])}


class ClaimTransaction:
    """Fills one request from the lanes of `selection`, in passes.

    A pass plans the order of the next jobs, locks them, checks their keys, and claims or parks each. One pass is enough
    unless jobs were parked, tenants take turns, or other workers took some. `find_lanes` gives the lanes afresh.
    """

    def __init__(
        self,
        session: Session,
        request: ClaimRequest,
        selection: LaneSelection,
        find_lanes: Callable[[], Sequence[Lane]],
        cursors: TenantCursors,
    ) -> None:
        self.claims: list[Claim] = []
        self.parked = 0
        self._session = session
        self._request = request
        self._find_lanes = find_lanes
        self._cursors = cursors
        self._claimant = Claimant(request.worker, {lane.id: lane for lane in selection.lanes})
        self._shared_limiters = shared_limiters(selection.lanes, request)
        self._limiters = _lock_limiters(session, self._shared_limiters, request)
        if self._shared_limiters:
            # Other workers may have spent them before they were locked.
            selection = LaneSelection(selection.lanes, request.tasks, request.room(), self._limiters)
        self._selection = selection
        self._bytes_left = request.max_bytes
        self._width = 1  # how many times more jobs than there is room for a pass looks at
        self._closed = ClosedKeys(set(), set())
        self._finished_lanes: set[int] = set()
        self._lanes_out_of_turn: set[int] = set()  # those in which the tenants whose turn it is had no job to give

    def take(self) -> None:
        for limiter, lanes in self._selection.probing.items():
            self._take_probe(limiter, lanes)
        self._run_passes(self._selection.lanes, None)

    @property
    def stopped_at_closed_keys(self) -> bool:
        """Whether it has parked all that one transaction may, and still has room."""
        return self.parked >= _MAX_PARKED and bool(self._selection) and any(self._closed)

    def take_beyond_closed_keys(self) -> None:
        """Seek past the jobs of the keys that were found closed, which later claims will park. It reads them all."""
        self._width = 1
        self.parked = _MAX_PARKED // 2
        self._run_passes(self._find_lanes(), self._closed)

    def finish(self) -> None:
        """Spend the limits that the claimed jobs' lanes share."""
        if not self._shared_limiters:
            return
        tasks = self._request.tasks
        shared = {lane.id: lane_limiters(lane, tasks[lane.task]) for lane in self._selection.lanes}
        if any(shared.values()):
            self._limiters.admit(Admission(claim.id, claim.lane, shared[claim.lane]) for claim in self.claims)
            limiters.save_and_check(self._session, self._limiters)

    def _take_probe(self, limiter: Limiter, lanes: Sequence[Lane]) -> None:
        """A probe does not wait for its turn, and need not be the first job, which may be one that always fails."""
        self._finished_lanes.update(lane.id for lane in lanes)
        by_id = {lane.id: lane for lane in lanes if self._selection.fits(lane)}
        preferred = probes.among_queued(self._session, list(by_id.values()), self._limiters.state(limiter))
        candidates = seeks.lock_by_id(self._session, preferred)
        check = KeyCheck(self._session, candidates, self._request.tasks)
        self._claim_chosen([job for job in candidates if self._choose(job, by_id[job.lane], check)], check)

    def _run_passes(self, lanes: Sequence[Lane], closed: ClosedKeys | None) -> None:
        for _ in range(_MAX_PASSES):
            usable = [lane for lane in lanes if lane in self._selection and lane.id not in self._finished_lanes]
            if not usable:
                return
            could_find_more = self._take_planned(self._plan(usable, closed), closed)
            if not self._selection:
                return
            fits = self._selection.fits_of_each(usable)
            self._finished_lanes.update(lane.id for lane, room in zip(usable, fits, strict=True) if not room)
            has_room = self._bytes_left > 0 and any(lane.id not in self._finished_lanes for lane in usable)
            if not (could_find_more and has_room) or self.parked >= _MAX_PARKED:
                return
            lanes = self._find_lanes()

    def _plan(self, lanes: Sequence[Lane], closed: ClosedKeys | None) -> Plan:
        if out_of_turn := self._lanes_out_of_turn:
            # Such a lane is read like any other, from its front.
            lanes = [lane._replace(keys=lane.keys & ~TENANT) if lane.id in out_of_turn else lane for lane in lanes]
        most = dict(zip(lanes, map(self._most_to_plan, self._selection.fits_of_each(lanes)), strict=True))
        top = max(lane.priority for lane in lanes)
        if not any(lane.keys & TENANT and lane.priority == top for lane in lanes):
            return plan.in_start_order(self._session, most, closed)
        most = {lane: count for lane, count in most.items() if lane.priority == top}
        return plan.in_turns(self._session, most, closed, self._selection, self._cursors)

    def _most_to_plan(self, room: int) -> int:
        # A lane with no room is planned for one job, so that it can reserve what it lacks.
        room = room or 1
        return room if self._width == 1 else max(room, min(room * self._width, _MAX_PARKED))

    def _take_planned(self, jobs: Plan, closed: ClosedKeys | None) -> bool:
        """Returns whether another pass could find more."""
        if self._can_take_at_once(jobs):
            jobs = self._take_at_once(jobs)
        return self._take_checked(jobs, closed) if jobs.order else jobs.is_cut

    def _can_take_at_once(self, jobs: Plan) -> bool:
        """Whether the plan is the usual one, which needs no decision for each job: no keys, and equal costs."""
        lanes = [lane for lane, turn in jobs.slices if turn is None and not lane.keys]
        if not jobs.order or len(lanes) < len(jobs.slices):
            return False
        if self._lanes_out_of_turn and any(lane.id in self._lanes_out_of_turn for lane in lanes):
            return False
        return self._selection.cost_the_same(lanes) and self._selection.fits(lanes[0]) > 0

    def _take_at_once(self, jobs: Plan) -> Plan:
        """Claim the planned jobs all at once. Returns a plan for the rest: too large, or locked by others."""
        lane = jobs.slices[0].lane
        wanted = min(len(jobs.order), self._selection.fits(lane))
        if jobs.peeked:
            lane_ids = [one.lane.id for one in jobs.slices]
            lane_of = {job: lane_ids[source] for job, source in islice(jobs.peeked.items(), wanted)}
            claims = marks.claim_peeked(self._session, lane_of, self._claimant, self._bytes_left)
            taken = {claim.id for claim in claims}
            rest = [jobs.peeked[job] for job in lane_of if job not in taken]
        else:
            claims = marks.claim_first(self._session, jobs.slices[0], wanted, self._claimant, self._bytes_left)
            rest = [] if claims else list(jobs.order)
        self.claims += claims
        self._selection.spend(lane, len(claims))
        if self._selection:
            self._bytes_left -= sum(claim_sizes(claims))
        return Plan(jobs.slices, rest, jobs.is_cut)

    def _take_checked(self, jobs: Plan, closed: ClosedKeys | None) -> bool:
        """Lock the planned jobs, and claim or park each. Returns whether another pass could find more."""
        wanted = Counter(jobs.order)
        candidates = seeks.lock(self._session, jobs.slices, wanted, jobs.peeked, closed)
        fell_short = self._note_short_slices(jobs, wanted, candidates)
        check = KeyCheck(self._session, [job for found in candidates.values() for job in found], self._request.tasks)
        chosen: list[Candidate] = []
        last_turns: dict[Hashable, int] = {}
        for source in jobs.order:
            lane, turn = jobs.slices[source]
            # A tenant has had its turn if there was room for its job, even if it had none that could start.
            if turn is not None and self._bytes_left > 0 and self._selection.fits(lane):
                last_turns[jobs.groups[source]] = turn
            if candidates[source] and self._choose(job := candidates[source].pop(), lane, check):
                chosen.append(job)
        self._cursors.advance(last_turns)
        self._claim_chosen(chosen, check)
        passed_over = bool(check.parked or check.deferred)
        if passed_over:
            self._width *= _WIDENING
        return jobs.is_cut or fell_short or passed_over

    def _choose(self, job: Candidate, lane: Lane, check: KeyCheck) -> bool:
        """Spend what the job needs, if it may start and there is room."""
        if (job.dependency_key or job.order_key or job.tenant) and not check.allows(job):
            return False
        is_first = self._bytes_left == self._request.max_bytes
        if job.size > self._bytes_left and not is_first:
            self._bytes_left = -1
            return False
        if not self._selection.take(lane):
            return False
        check.admit(job)
        self._bytes_left -= max(job.size, 1)
        return True

    def _claim_chosen(self, chosen: Sequence[Candidate], check: KeyCheck) -> None:
        self.claims += marks.claim_locked(self._session, chosen, self._claimant)
        check.save()
        self.parked += len(check.parked)
        for job, parked_on in check.parked.items():
            if parked_on.kind == "order":
                self._closed.order_keys.add(parked_on.name)
            elif job.dependency_key:
                self._closed.dependency_keys.add(job.dependency_key)

    def _note_short_slices(self, jobs: Plan, wanted: dict[int, int], candidates: dict[int, list[Candidate]]) -> bool:
        """Keep later passes from planning for jobs that other transactions have locked. Returns whether any were."""
        giving = {jobs.slices[source].lane.id for source, found in candidates.items() if found}
        fell_short = False
        for source, count in wanted.items():
            lane, turn = jobs.slices[source]
            if turn is None and len(candidates[source]) < count:
                fell_short = True
                if lane.floor is None or lane.id not in giving:
                    self._finished_lanes.add(lane.id)
            elif turn is not None and lane.id not in giving:
                can_leave_turn = lane.keys & TENANT and lane.floor is None
                (self._lanes_out_of_turn if can_leave_turn else self._finished_lanes).add(lane.id)
        return fell_short


def _lock_limiters(session: Session, wanted: set[Limiter], request: ClaimRequest) -> Limiters:
    """The limiters, locked where they can be spent. It is the claim's only wait, before it locks any row."""
    if not wanted:
        return Limiters({}, 0.0)
    states = limiters.snapshot(session, [limiter.id for limiter in wanted])
    if not (contended := limiters.contended(states, wanted)):
        return states
    session.lock("limiter", contended)
    return limiters.load(session, wanted, request.tasks)
