"""The worker command."""

import os
import re
from collections.abc import Callable
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from mulligan._cli.options import AppName, Url
from mulligan._core.errors import ConfigurationError
from mulligan._core.units import positive_seconds, seconds, size, whole_number

if TYPE_CHECKING:
    from mulligan._periodic import PeriodicTask
    from mulligan._tasks.registry import Registry
    from mulligan._worker.supervisor import Supervisor
from mulligan._parent_watch import watch_parent

_MAX_PROCESSES = 256


class LogLevel(StrEnum):
    """The choices of `--log-level`."""

    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"
    critical = "critical"


class LogFormat(StrEnum):
    """The choices of `--log-format`."""

    text = "text"
    json = "json"


def worker(
    target: Annotated[str | None, Argument(metavar="MODULE:APP", help="The application, as in tasks:app.")] = None,
    queue: Annotated[
        list[str] | None, Option(metavar="Q", help="Serve only this queue; repeatable. [default: all]")
    ] = None,
    processes: Annotated[
        str | None,
        Option(metavar="N|MIN:MAX", help="Child processes; a range follows the backlog. [default: the CPUs, up to 8]"),
    ] = None,
    concurrency: Annotated[int, Option(min=1, max=10_000, metavar="N", help="Jobs at once in each process.")] = 8,
    prefetch: Annotated[int, Option(min=0, max=2_000, metavar="N", help="Most short jobs to claim ahead.")] = 2_000,
    resource: Annotated[
        list[str] | None, Option(metavar="NAME=N", help="What this worker has for `uses=`; repeatable.")
    ] = None,
    max_jobs: Annotated[int | None, Option(min=1, metavar="N", help="Replace a child after this many jobs.")] = None,
    max_memory: Annotated[
        str | None, Option(metavar="SIZE", help="Replace a child that outgrows this, as in 512MiB.")
    ] = None,
    burst: Annotated[bool, Option("--burst", help="Exit when nothing that it could run is queued or running.")] = False,
    reload: Annotated[bool, Option("--reload", help="Restart when a Python file changes. For development.")] = False,
    shutdown_timeout: Annotated[
        str, Option(metavar="DURATION", help="How long a stop waits for running jobs.")
    ] = "25s",
    kill_grace: Annotated[
        str, Option(metavar="DURATION", help="How long other jobs may run on in a process where one is stuck.")
    ] = "60s",
    lease: Annotated[str, Option(metavar="DURATION", help="The silence after which others take its jobs.")] = "15s",
    metrics_port: Annotated[
        int | None, Option(min=0, max=65_535, metavar="P", help="Serve /metrics, /healthz and /livez on this port.")
    ] = None,
    metrics_host: Annotated[
        str | None, Option(metavar="H", help="The address for --metrics-port. [default: 127.0.0.1]")
    ] = None,
    log_level: Annotated[LogLevel | None, Option(case_sensitive=False, envvar="MULLIGAN_LOG_LEVEL")] = None,
    log_format: Annotated[LogFormat | None, Option(case_sensitive=False, envvar="MULLIGAN_LOG_FORMAT")] = None,
    url: Url = None,
    app: AppName = None,
) -> None:
    """Run jobs until stopped."""
    from mulligan._child import ChildConfig
    from mulligan._cli import reloader
    from mulligan._tasks import tracing
    from mulligan._tasks.aliases import drop_taken_aliases
    from mulligan._worker.init_process import leave_pid_1
    from mulligan._worker.options import WorkerOptions, default_processes
    from mulligan._worker.supervisor import Supervisor

    django_app = "mulligan.django:app" if os.environ.get("DJANGO_SETTINGS_MODULE") else None
    if not (target := target or app or os.environ.get("MULLIGAN_APP") or django_app):
        raise ConfigurationError("say which application to run, as in `mulligan worker tasks:app`")
    if metrics_host is not None and metrics_port is None:
        raise ConfigurationError("--metrics-host needs a port; add --metrics-port, as in --metrics-port 9400")
    min_processes, max_processes = _process_range(processes or str(default_processes()))
    options = WorkerOptions(
        queues=frozenset(name.strip() for names in queue for name in names.split(",")) if queue else None,
        processes=min_processes,
        max_processes=max_processes,
        resources=dict(map(_resource, resource or ())),
        max_jobs=max_jobs,
        max_memory=None if max_memory is None else size(max_memory, "--max-memory"),
        concurrency=concurrency,
        prefetch=prefetch,
        burst=burst,
        shutdown_timeout=seconds(shutdown_timeout, "--shutdown-timeout"),
        kill_grace=seconds(kill_grace, "--kill-grace"),
        lease=max(1.0, positive_seconds(lease, "--lease")),
    )
    leave_pid_1()
    if not watch_parent() and reload:
        return reloader.watch()
    child_config = ChildConfig(target, url, log_level, log_format)
    registry = child_config.load()
    if not registry.tasks:
        raise ConfigurationError(f"{target} has no tasks; import the modules that declare them where the App is made")
    drop_taken_aliases(registry)
    supervisor = Supervisor(registry, options, child_config.launch())
    periodic_tasks = _periodic_tasks(supervisor, registry)
    supervisor.observe(tracing.record_stops)
    if metrics_port is None:
        return supervisor.run(periodic_tasks)

    from mulligan._metrics.server import serving

    host = "127.0.0.1" if metrics_host is None else metrics_host
    with serving(
        host, metrics_port, _metrics(supervisor, registry), supervisor.health_problem, supervisor.liveness_problem
    ):
        return supervisor.run(periodic_tasks)


def _periodic_tasks(supervisor: "Supervisor", registry: "Registry") -> "list[PeriodicTask]":
    from mulligan._admin.alerts.monitor import AlertMonitor
    from mulligan._admin.alerts.state import MemoryAlertStore
    from mulligan._admin.maintenance import maintenance_tasks
    from mulligan._app.republishers import Republishers

    periodic_tasks = [] if supervisor.store is None else maintenance_tasks(supervisor.store, registry, Republishers())
    if supervisor.broker_retries:
        periodic_tasks.append(
            AlertMonitor(
                MemoryAlertStore(supervisor.broker_retries.depths),
                lambda: registry.settings,
                registry.alert_destinations,
            ).periodic_task()
        )
    return periodic_tasks


def _metrics(supervisor: "Supervisor", registry: "Registry") -> Callable[[], bytes] | str:
    from mulligan._core.errors import missing_extra

    try:
        import prometheus_client  # noqa: F401
    except ImportError:
        return str(missing_extra("metrics", "/metrics"))
    from mulligan._metrics.families import page_of
    from mulligan._metrics.stored import store_metrics
    from mulligan._metrics.worker import AttemptMetrics, FailedQueueMetrics

    attempts = AttemptMetrics(registry.tasks)
    supervisor.observe(attempts.observe)
    stored = [] if supervisor.store is None else [store_metrics(registry.store)]
    failed_queues = [FailedQueueMetrics(supervisor.broker_retries.depths)] if supervisor.broker_retries else []
    return page_of(attempts, *stored, *failed_queues)


def _process_range(text: str) -> tuple[int, int]:
    """Read N or MIN:MAX as the least and the greatest number of processes."""
    counts = [_process_count(end.strip()) for end in text.split(":", 1)]
    if counts[0] > counts[-1]:
        raise ConfigurationError(f"--processes {text} is backwards; write MIN:MAX, as in 1:4")
    return counts[0], counts[-1]


def _process_count(text: str) -> int:
    value = int(text) if text.isdecimal() and len(text) < 10 else text
    return whole_number(value, "--processes", 1, _MAX_PROCESSES)


def _resource(text: str) -> tuple[str, float]:
    found = re.fullmatch(r"\s*([^=]*[^=\s])\s*=\s*([0-9]{1,15}(?:\.[0-9]+)?)\s*", text)
    if found is None:
        raise ConfigurationError(f"--resource {text!r:.60} is not NAME=N; write it as --resource gpu=2")
    return found[1], float(found[2])
