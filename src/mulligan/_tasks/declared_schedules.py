"""The schedules that an application declares with `cron=`, and what a deploy does to their stored form."""

from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from mulligan._contracts.enqueue import NewJob
from mulligan._contracts.schedules import ScheduleRecord
from mulligan._core.schedule_timing import Timing
from mulligan._tasks.registry import Registry

if TYPE_CHECKING:
    from mulligan._core.cron import Cron

_NO_ARGUMENTS = b"[[],{}]"


class Declaration(NamedTuple):
    """A task's schedule as the code has it. `record` has not been planned, and has never run."""

    record: ScheduleRecord
    cron: "Cron"

    def new(self, now: float) -> ScheduleRecord:
        """The schedule as it is when it is first stored. It makes up no earlier tick."""
        return replace(self.record, seen_at=now, next_run=self.cron.after(now))

    def applied_to(self, stored: ScheduleRecord | None, now: float, *, starting: bool) -> ScheduleRecord:
        """What the stored schedule becomes when a worker with this declaration sees it.

        Where workers differ, as during a deploy, the one that started last decides for as long as it lives.
        """
        if stored is None:
            return self.new(now)
        is_ours = stored.declared and stored.timing == self.record.timing
        if is_ours:
            next_run = stored.next_run or self.cron.after(now)
        elif stored.is_still_declared(now) and stored.timing != Timing() and not starting:
            return stored
        else:
            next_run = self._first_run_in_place_of(stored, now, starting=starting)
        return replace(
            self.record,
            job=stored.job if is_ours and not starting else self.record.job,
            seen_at=stored.seen_at if is_ours and not starting else now,
            paused=stored.paused,
            next_run=None if stored.paused else next_run,
            last_run=stored.last_run,
            last_job=stored.last_job,
        )

    def _first_run_in_place_of(self, other: ScheduleRecord, now: float, *, starting: bool) -> float:
        """A tick in the past counts only if a worker would have fired it at its time."""
        is_from_format_1 = other.timing == Timing()  # its `seen_at` is its last tick
        if is_from_format_1 or (other.declared and not starting):
            return self.cron.after(min(now, max(other.seen_at, other.last_run or 0.0)))
        missed = other.next_run
        if missed is not None and missed <= now and self.cron.after(missed - 1) == missed:
            return missed
        return self.cron.after(now)


def declarations_of(registry: Registry) -> dict[str, Declaration]:
    """The application's declared schedules. Each has the name of its task."""
    found = {}
    for name, task in registry.tasks.items():
        if task.cron is not None:
            job = NewJob(name, _NO_ARGUMENTS, task.config.queue, task.config.priority, meta=registry.job_meta(task))
            record = ScheduleRecord(name=name, job=job, timing=Timing.of(task.cron), declared=True)
            found[name] = Declaration(record, task.cron)
    return found
