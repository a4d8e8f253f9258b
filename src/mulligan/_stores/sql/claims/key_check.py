"""Checking the keys of the jobs that a claim has locked, and parking those that cannot run."""

from collections.abc import Mapping, Sequence

from mulligan._core.dispatch.limiters import Admission, Limiter, Limiters, dependency_limiter
from mulligan._core.dispatch.parking import ParkedOn, dependency_key_name, on_pause
from mulligan._core.settings import TaskConfig
from mulligan._stores.sql import limiters, order_keys, parking, pauses
from mulligan._stores.sql.claims.seeks import Candidate
from mulligan._stores.sql.database import Session


class KeyCheck:
    """What the ordering keys, tenants and dependency keys of some locked jobs allow.

    It only tries the locks of keys, as it holds the locks of rows. A job whose key another claim has stays queued.
    """

    def __init__(self, session: Session, jobs: Sequence[Candidate], tasks: Mapping[str, TaskConfig]) -> None:
        self.parked: dict[Candidate, ParkedOn] = {}
        self.deferred = 0  # jobs whose key another claim has locked
        self._session = session
        self._admissions: list[Admission] = []
        self._room: dict[str, int] = {}
        # Two claims must not both find a head. It is read in a statement after the lock's, to see the other's commit.
        locked_keys = session.try_lock("order", {job.order_key for job in jobs if job.order_key is not None})
        self._heads = order_keys.heads(session, locked_keys)
        self._paused_tenants = pauses.paused_among(session, "tenant", {job.tenant for job in jobs if job.tenant})
        self._limiter_of = {
            job.id: limiter
            for job in jobs
            if job.dependency_key and (limiter := dependency_limiter(tasks[job.task], job.dependency_key))
        }
        wanted = set(self._limiter_of.values())
        self._paused_keys = pauses.paused_among(session, "dependency_key", list(map(_name_of, wanted)))
        self._limiters, self._busy_limiters = _try_limiters(session, wanted, tasks)

    def allows(self, job: Candidate) -> bool:
        """Whether the job may start. If not, it is noted in `parked` or counted in `deferred`."""
        limiter = self._limiter_of.get(job.id)
        if job.order_key is not None and job.order_key not in self._heads:
            self.deferred += 1
        elif job.order_key is not None and self._heads[job.order_key] != job.id:
            self.parked[job] = ParkedOn("order", job.order_key)
        elif job.tenant in self._paused_tenants:
            self.parked[job] = on_pause("tenant", job.tenant)
        elif limiter is None:
            return True
        elif self._paused_keys and _name_of(limiter) in self._paused_keys:
            self.parked[job] = on_pause("dependency_key", _name_of(limiter))
        elif self._busy_limiters and str(limiter.id) in self._busy_limiters:
            self.deferred += 1
        elif not all(self._room[name] for name in self._rooms_of(job, limiter)):
            self.parked[job] = ParkedOn("dependency", _name_of(limiter))
        else:
            return True
        return False

    def admit(self, job: Candidate) -> None:
        """Spend the limits of a job that is allowed, and is being claimed."""
        limiter = self._limiter_of.get(job.id)
        if limiter is not None and (names := self._rooms_of(job, limiter)):
            self._admissions.append(Admission(job.id, job.lane, [limiter]))
            for name in names:
                self._room[name] -= 1

    def save(self) -> None:
        """Park the jobs that cannot run, and store what the others have spent."""
        parking.park(self._session, {job.id: parked_on for job, parked_on in self.parked.items()})
        self._limiters.admit(self._admissions)
        limiters.save_and_check(self._session, self._limiters)

    def _rooms_of(self, job: Candidate, limiter: Limiter) -> list[str]:
        """The names in `_room` of what the job needs of its limiter."""
        if self._limiters.is_unlimited(limiter):
            return []
        names = []
        for _, allowance in self._limiters.allowances([limiter], job.lane):
            names.append(allowance.capacity_key(limiter.id))
            self._room.setdefault(names[-1], allowance.room)
        return names


def _name_of(limiter: Limiter) -> str:
    return dependency_key_name(limiter.id.name, limiter.id.key)


def _try_limiters(session: Session, wanted: set[Limiter], tasks: Mapping[str, TaskConfig]) -> tuple[Limiters, set[str]]:
    """The limiters, and the names of those that cannot be spent because another transaction has them."""
    if not wanted:
        return Limiters({}, 0.0), set()
    states = limiters.snapshot(session, [limiter.id for limiter in wanted])
    contended = limiters.contended(states, wanted)
    if not contended:
        return states, set()
    locked = session.try_lock("limiter", contended)
    states = limiters.load(session, wanted, tasks)
    return states, set(limiters.contended(states, wanted)) - locked
