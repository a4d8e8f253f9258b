"""What an operator sees of a replay: its counts, and what has become of its jobs."""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from mulligan._admin.context import AdminContext
from mulligan._admin.why_waiting import DispatchSnapshot
from mulligan._contracts.dead_letters import ReplayRecord
from mulligan._contracts.queries import JobFilter
from mulligan._contracts.store import DeadLetterStore, JobStore
from mulligan._core.data.text import counted, one_line
from mulligan._core.errors import StoreError
from mulligan._core.replays import pacing
from mulligan._core.replays.pacing import Pacing, ReplayState
from mulligan._core.units import format_duration, instant

MAX_FAILED_LISTED = 1_000

_JOBS_EXAMINED = 20
_ERRORS_SHOWN = 3
_REPLAYS_SEARCHED = 2_000
_LONG_SILENCE = 30.0


@dataclass(frozen=True)
class Replay:
    """A replay and its progress, as `Admin.replay` returns it.

    Attributes:
        id: Pass it to `Admin.get_replay`, `cancel_replay` or `resume_replay`.
        state: "running", "finished", "halted" or "cancelled".
        total: How many jobs it chose.
        sent: How many of them it has queued again.
        succeeded: How many of those have completed.
        failed: How many failed their first new attempt.
        skipped: How many it could not send, or were cancelled once sent.
        in_flight: How many are sent and have not ended.
        phase: "canary", "ramp" or "finishing" while it runs, and else its state.
        note: Why it halted.
        target: What it chose, in words.
        rate: The most jobs a second, or None.
        canary: How many jobs are tried before the rest follow.
        queue: The queue that the jobs go to, if not their own.
        actor: Who started it.
        reason: Why, if the actor said.
        created_at: When it was started.
        updated_at: When it last made progress.
        skip_reasons: How many jobs were skipped for each reason, which is given in words.
        unreported: How many went back to Celery, which reported no result for them.
        cause: The cause that it chose its jobs by, if any.
        task: The task of its jobs, if it chose them by cause or by task.
        rate_text: `rate` in the unit that it was given in, such as "100/m".
        stalled: Why its jobs in flight do not start, or an empty text. This and the fields below are about the
            present, and `Admin.replays` leaves them empty.
        warning: Names other replays that are sending the same jobs, or is an empty text.
        still_failing: How many of the jobs that failed are dead or retrying, counted up to 1,000.
            `Admin.replay(failed_in=ID)` sends them again.
        in_own_retries: How many failed and went back to the retries of Celery, or of their consumer.
        new_errors: By cause id, the errors of jobs that failed in another way than `cause`.
    """

    id: str
    state: ReplayState
    total: int
    sent: int
    succeeded: int
    failed: int
    skipped: int
    in_flight: int
    phase: str
    note: str
    target: str
    rate: float | None
    canary: int
    queue: str | None
    actor: str
    reason: str | None
    created_at: datetime
    updated_at: datetime
    skip_reasons: dict[str, int]
    unreported: int
    cause: str | None
    task: str | None
    rate_text: str | None
    stalled: str = ""
    warning: str = ""
    still_failing: int = 0
    in_own_retries: int = 0
    new_errors: dict[str, str] = field(default_factory=dict)


def view(record: ReplayRecord) -> Replay:
    """The replay's own counts, which need no look at its jobs."""
    progress = record.pacing
    counts = ("total", "sent", "succeeded", "failed", "skipped", "unreported", "in_flight")
    return Replay(
        **{name: getattr(progress, name) for name in (*counts, "state", "note", "rate", "canary")},
        **{name: getattr(record, name) for name in ("id", "target", "queue", "actor", "reason", "cause", "task")},
        phase=_phase(progress),
        created_at=instant(record.created_at),
        updated_at=instant(record.updated_at),
        skip_reasons=dict(progress.skip_reasons),
        rate_text=record.rate_text or (f"{progress.rate:g}/s" if progress.rate else None),
    )


def _phase(progress: Pacing) -> str:
    if progress.state != "running":
        return progress.state
    if not progress.unsent:
        return "finishing"
    return "ramp" if progress.window else "canary"


def detailed_view(context: AdminContext, record: ReplayRecord) -> Replay:
    """The replay with what has become of its jobs."""
    store = context.store
    record = _finished_if_unsent_gone(store, record)
    if not record.pacing.in_flight and not record.pacing.failed and record.pacing.state != "running":
        return view(record)
    jobs = store.replays.jobs(record.id, MAX_FAILED_LISTED)
    is_sending = record.pacing.state == "running" and not record.by_id
    return dataclasses.replace(
        view(record),
        stalled=_why_stalled(store, record, jobs.waiting),
        warning=rivals_warning(store, record.cause, record.task, but=record.id) if is_sending else "",
        still_failing=len(jobs.failed),
        in_own_retries=jobs.failed_elsewhere,
        new_errors=_new_errors(context, record, jobs.failed),
    )


def recent(store: DeadLetterStore, limit: int) -> list[Replay]:
    """The latest replays, newest first."""
    return [view(_finished_if_unsent_gone(store, record)) for record in store.replays.recent(limit)]


def unfinished(store: DeadLetterStore, limit: int) -> list[Replay]:
    """The replays that are halted or running, in that order and then the newest first. Automatic ones come last."""
    waiting = [one for one in store.replays.recent(_REPLAYS_SEARCHED) if one.pacing.state in ("running", "halted")]
    found = []
    for record in sorted(waiting, key=lambda one: (one.automatic, one.pacing.state != "halted")):
        if (record := _finished_if_unsent_gone(store, record)).pacing.state != "finished":
            found.append(view(record))
        if len(found) == limit:
            break
    return found


def rivals_warning(store: DeadLetterStore, cause: str | None, task: str | None, *, but: str | None = None) -> str:
    """A sentence on the replays, other than `but`, that are sending jobs of this cause and task. None means any."""
    rivals = []
    for replay_id in store.replays.active():
        other = store.replays.get(replay_id)
        if other is None or other.id == but or other.by_id or other.pacing.state != "running":
            continue
        if other.pacing.unsent and _may_overlap(cause, other.cause) and _may_overlap(task, other.task):
            rivals.append(other.id)
    if not rivals:
        return ""
    who = f"replay {rivals[0]} is" if len(rivals) == 1 else f"replays {', '.join(rivals)} are"
    return f"{who} already sending such jobs, and the rates of replays add up; `mulligan replays ID --cancel` stops one"


def _may_overlap(one: str | None, other: str | None) -> bool:
    return one is None or other is None or one == other


def _finished_if_unsent_gone(store: DeadLetterStore, record: ReplayRecord) -> ReplayRecord:
    """Finish a halted replay that has nothing left to send, so that it stops asking to be resumed."""
    if record.pacing.state != "halted" or record.pacing.in_flight or store.replays.has_unsent(record.id):
        return record
    # A role that may only read still sees it as finished.
    with suppress(StoreError), store.replays.open(record.id, wait=False) as opened:
        if opened is not None and opened.record.pacing == record.pacing:
            opened.record.pacing = pacing.finish_with_unsent_gone(record.pacing)
    record.pacing = pacing.finish_with_unsent_gone(record.pacing)
    return record


def _why_stalled(store: DeadLetterStore, record: ReplayRecord, waiting: Sequence[str]) -> str:
    in_flight = record.pacing.in_flight
    if waiting and isinstance(store, JobStore):
        snapshot = DispatchSnapshot(store)
        for job in store.queries.jobs(JobFilter(ids=tuple(waiting[:_JOBS_EXAMINED])), _JOBS_EXAMINED):
            if job.state in ("blocked", "scheduled"):
                return f"its job {job.id} is {job.state}; `mulligan show {job.id}` says why"
            if job.state == "queued" and (reason := snapshot.reason_of(job)):
                return f"its jobs are {reason.text}"
        return ""
    silence = store.now() - record.updated_at
    if record.external and in_flight and silence >= _LONG_SILENCE:
        queue = f"queue {record.queue}" if record.queue else "their queue"
        return (
            f"no word of {counted(in_flight, 'task')} for {format_duration(round(silence))}; "
            f"check that a worker serves {queue}"
        )
    return ""


def _new_errors(context: AdminContext, record: ReplayRecord, failed: Sequence[str]) -> dict[str, str]:
    if not failed:
        return {}
    masker = context.masker()
    errors: dict[str, str] = {}
    for job in context.store.queries.jobs(JobFilter(ids=tuple(failed[:_JOBS_EXAMINED])), _JOBS_EXAMINED):
        if job.cause is not None and job.cause != record.cause and len(errors) < _ERRORS_SHOWN:
            message = masker.of(job).text(job.exception_message)
            errors.setdefault(job.cause, one_line(f"{job.exception_class}: {message}", 300))
    return errors
