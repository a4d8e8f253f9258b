"""How many jobs a worker asks the store for."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from mulligan._contracts.queue import Claim, ClaimRequest, Settlement
from mulligan._core.dispatch.prefetch import MAX_PREFETCH_BYTES, PrefetchEstimate
from mulligan._core.settings import TaskConfig
from mulligan._tasks.registry import Registry
from mulligan._worker.options import WorkerOptions
from mulligan._worker.pool.child_handle import ChildHandle, Role
from mulligan._worker.pool.crash_blame import may_kill_worker
from mulligan._worker.pool.recycler import Capacity, Recycler
from mulligan._worker.shared_job_table import MAX_PREFETCH_FOR_A_CHILD

_ROUNDING_ERROR = 1e-9

SoloClaims = Mapping[Role, Sequence[Claim]]
"""The jobs that are in, or wait for, a solo child of each role."""


class ClaimSizer:
    """Works out the room that a pool's children have for more jobs."""

    def __init__(self, registry: Registry, options: WorkerOptions, recycler: Recycler) -> None:
        self._options = options
        self._recycler = recycler
        self._has_isolated_tasks = any(task.config.isolated for task in registry.tasks.values())
        self._limited_tasks = {name: task.config for name, task in registry.tasks.items() if task.config.has_limits}
        self._prefetch = PrefetchEstimate()

    def record_throughput(self, settlements: list[Settlement], now: float) -> None:
        ran = [
            (outcome.finished - outcome.started, len(claim.payload) + len(outcome.result or b""))
            for claim, outcome in settlements
            if outcome.kind is not None
        ]
        self._prefetch = self._prefetch.after(ran, now)

    def request(
        self,
        empty_request: ClaimRequest,
        children: list[ChildHandle],
        solo_claims: SoloClaims,
        now: float,
        *,
        can_start_children: bool,
    ) -> ClaimRequest:
        """`empty_request`, which asks for no jobs, with the room that the children have now."""
        capacity = self._shared_capacity(children, now)
        limited_jobs = self._limited_jobs(children, solo_claims)
        free_bytes = MAX_PREFETCH_BYTES - sum(child.bytes_beyond(self._options.concurrency) for child in children)
        takes_isolated = can_start_children and self._has_isolated_tasks
        takes_suspects = can_start_children and not any(map(may_kill_worker, solo_claims["suspects"]))
        return replace(
            empty_request,
            slots=capacity.slots,
            prefetch=capacity.prefetch if free_bytes > 0 else 0,
            isolated=self._solo_capacity(solo_claims["isolated"]) if takes_isolated else 0,
            suspects=self._solo_capacity(solo_claims["suspects"]) if takes_suspects else 0,
            limited_jobs=sum(not config.isolated for config in limited_jobs),
            total_slots=self._total_slots(children),
            resources=self._free_resources(children, limited_jobs),
            max_bytes=max(1, free_bytes),
        )

    def _shared_capacity(self, children: list[ChildHandle], now: float) -> Capacity:
        concurrency = self._options.concurrency
        accepting = [child for child in children if child.role == "shared" and child.accepts_jobs]
        if not accepting:
            return Capacity(slots=0, prefetch=0)
        free_slots = sum(max(0, concurrency - len(child.jobs)) for child in accepting)
        prefetched = sum(max(0, len(child.jobs) - concurrency) for child in accepting)
        most = min(self._options.prefetch, len(accepting) * MAX_PREFETCH_FOR_A_CHILD)
        prefetch = max(0, self._prefetch.jobs(now, most) - prefetched)
        return self._recycler.limit(Capacity(free_slots, prefetch), accepting, children)

    def _solo_capacity(self, claims: Sequence[Claim]) -> int:
        return max(0, max(self._options.processes, self._options.max_processes) - len(claims))

    def _total_slots(self, children: list[ChildHandle]) -> int:
        """The slots of the shared children in service, and those that retired children still use."""
        concurrency = self._options.concurrency
        in_service = sum(child.role == "shared" and not child.retired for child in children)
        still_used = sum(min(len(child.jobs), concurrency) for child in children if child.retired)
        return concurrency * in_service + still_used

    def _limited_jobs(self, children: list[ChildHandle], solo_claims: SoloClaims) -> list[TaskConfig]:
        """For each job in the pool whose task has limits, that task's configuration."""
        if not self._limited_tasks:
            return []
        claims = [job.claim for child in children if child.role == "shared" for job in child.jobs.values()]
        for of_role in solo_claims.values():
            claims += of_role
        return self._limits_of(claims)

    def _limits_of(self, claims: list[Claim]) -> list[TaskConfig]:
        return [self._limited_tasks[claim.task] for claim in claims if claim.task in self._limited_tasks]

    def _free_resources(self, children: list[ChildHandle], limited_jobs: list[TaskConfig]) -> dict[str, float]:
        ended_jobs = self._limits_of([claim for child in children for claim in child.left_subprocesses])
        free = dict(self._options.resources)
        for config in limited_jobs + ended_jobs:
            for name, amount in config.uses.items():
                free[name] -= amount
        # Fractions that were added up may fall short of the whole.
        return {name: amount + _ROUNDING_ERROR for name, amount in free.items()}
