"""How a worker is asked to run."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mulligan._contracts.workers import LEASE
from mulligan._core.dispatch.prefetch import MAX_PREFETCH
from mulligan._core.settings import TaskConfig
from mulligan._worker.cpus import usable_cpus

KILL_GRACE = 60.0

_MAX_DEFAULT_PROCESSES = 8


def default_processes() -> int:
    return min(usable_cpus(), _MAX_DEFAULT_PROCESSES)


@dataclass(frozen=True, kw_only=True)
class WorkerOptions:
    """The options of `mulligan worker`, as docs/workers.md describes them. Times are in seconds, sizes in bytes."""

    queues: frozenset[str] | None = None  # None: all
    processes: int = field(default_factory=default_processes)
    max_processes: int = 0  # above `processes`, their number follows the backlog
    concurrency: int = 8
    resources: Mapping[str, float] = field(default_factory=dict)
    max_jobs: int | None = None
    max_memory: int | None = None
    prefetch: int = MAX_PREFETCH
    burst: bool = False
    shutdown_timeout: float = 25.0
    kill_grace: float = KILL_GRACE
    lease: float = LEASE

    def serves(self, config: TaskConfig) -> bool:
        return self.has_resources(config.uses) and (self.queues is None or config.queue in self.queues)

    def has_resources(self, uses: Mapping[str, float]) -> bool:
        return all(self.resources.get(name, 0) >= amount for name, amount in uses.items())
