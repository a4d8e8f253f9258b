"""The context that admin operations run in."""

import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass

from mulligan._admin.views import Masker, shown_reference
from mulligan._contracts.history import Action
from mulligan._contracts.queries import JobRecord
from mulligan._contracts.republishing import Republisher
from mulligan._contracts.store import DeadLetterStore
from mulligan._core.data.text import one_line
from mulligan._core.errors import Conflict
from mulligan._core.settings import Settings, TaskConfig
from mulligan._tasks import stored_settings
from mulligan._tasks.aliases import own_names
from mulligan._tasks.info import job_not_found
from mulligan._tasks.registry import Registry, resolve_name
from mulligan._tasks.stored_settings import SettingsInForce

MAX_REASON = 1_000
MAX_JOBS_NAMED = 1_000


def local_actor() -> str:
    import getpass

    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = f"uid {os.getuid()}"
    return os.environ.get("MULLIGAN_ACTOR") or f"{user}@{socket.gethostname()}"


@dataclass(frozen=True)
class AdminContext:
    """What every admin operation works with: the store, the application's registry if it is loaded, and who acts."""

    store: DeadLetterStore
    registry: Registry | None
    actor: str
    republisher: Republisher | None = None  # for replays of external letters

    def in_force(self) -> SettingsInForce:
        return stored_settings.in_force(self.store, self.registry)

    def settings(self) -> Settings:
        """The application's own settings, or else those that were saved last, with every application's masks."""
        applications, own = self.in_force()
        if own is not None:
            return applications.with_all_masks(own.settings)
        saved = self.store.queries.settings()
        nothing_saved = not applications.known and saved == Settings()
        return applications.with_all_masks(self.registry.settings if self.registry and nothing_saved else saved)

    def tasks(self) -> dict[str, TaskConfig]:
        return self.store.queries.tasks() | (self.registry.task_configs() if self.registry else {})

    def masker(self) -> Masker:
        return Masker(self.settings(), self.tasks())

    def task_named(self, name: str) -> str:
        """The full name of the task that ends in `name`. An unknown name is kept, as jobs may carry it."""
        known = own_names(self.tasks())
        return resolve_name(name, known) if any(full.endswith(f".{name}") for full in known) else name

    def record(self, job_id: str) -> JobRecord:
        """The job with this id, which may have the "#" that lists put before it."""
        typed = str(job_id).strip()
        record = self.store.queries.job(typed)
        if record is None and typed.startswith("#"):
            record = self.store.queries.job(typed.removeprefix("#"))
        if record is None:
            raise job_not_found(job_id)
        return record

    def letter(self, job_id: str) -> JobRecord:
        """The dead letter with this id. Raises `NotFound`, or `Conflict` for a job in another state."""
        record = self.record(job_id)
        if record.state != "dead":
            raise Conflict(
                f"job {record.id} is {record.state}, not a dead letter; `mulligan show {record.id}` tells more"
            )
        return record

    def clean(self, text: str | None) -> str | None:
        """An operator's own words, masked and shortened for storing."""
        if not text:
            return None
        masked = self.settings().redactor().text(text[: MAX_REASON * 4])
        return one_line(masked, MAX_REASON) or None

    def audit(self, action: str, target: str, reason: str | None = None, jobs: Sequence[JobRecord] = ()) -> None:
        """Write an entry to the audit log. It names the first `MAX_JOBS_NAMED` of `jobs`, which may be gone later."""
        named = {job.id: shown_reference(job) for job in jobs[:MAX_JOBS_NAMED]}
        self.store.audit_log.write(one_line(self.actor), action, self.clean(target) or "", self.clean(reason), named)

    def add_event(self, action: str, jobs: Sequence[JobRecord], reason: str | None) -> None:
        """Add an action to the timelines of jobs, which are given as they were read before it."""
        self.store.audit_log.add_event(jobs, Action(action, one_line(self.actor), self.clean(reason)))

    def audit_job(self, action: str, job: JobRecord, reason: str | None) -> None:
        """Record a change to one job, in its timeline and in the audit log."""
        self.add_event(action, [job], reason)
        self.audit(action, f"job {job.id}", reason, [job])
