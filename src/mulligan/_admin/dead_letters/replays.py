"""Starting replays, and moving them on one step at a time.

A step judges the jobs in flight and sends as many more as the pacing allows, in one transaction. External letters are
only reserved there: `publishing.py` sends them to their broker after the commit.
"""

import logging

from msgspec.structs import replace

from mulligan._admin.context import AdminContext
from mulligan._admin.dead_letters.publishing import publish
from mulligan._admin.selection import describe, first_chosen, replay_not_found, task_of
from mulligan._contracts.dead_letters import OpenReplay, ReplayRecord, SendResult
from mulligan._contracts.queries import JobFilter
from mulligan._contracts.republishing import Republisher
from mulligan._contracts.store import DeadLetterStore
from mulligan._core.errors import ConfigurationError, Conflict, InvalidPayload, MulliganError
from mulligan._core.replays import pacing
from mulligan._core.replays.pacing import Pacing

log = logging.getLogger("mulligan.replay")

ADVANCE_INTERVAL = 0.05

_MAX_SKIPPED_AT_START = 1_000


def start(
    context: AdminContext,
    where: JobFilter,
    plan: Pacing,
    *,
    queue: str | None = None,
    reason: str | None = None,
    rate_text: str | None = None,
    from_step: str | None = None,
) -> tuple[ReplayRecord, list[str]]:
    """Fix the set and send its first batch. Returns the replay, and the ids that were sent.

    If the broker takes no letter at all, no replay is kept and the broker's error is raised.
    """
    automatic = where.auto_replays_below is not None
    record = ReplayRecord(
        actor=context.actor,
        reason=context.clean(reason),
        target=context.clean(f"transient errors of task {where.task}" if automatic else describe(where)) or "",
        queue=queue,
        behind=where.ids is None or len(where.ids) > plan.canary,
        automatic=automatic,
        pacing=plan,
        cause=where.cause,
        task=task_of(context, where),
        by_id=where.ids is not None,
        rate_text=rate_text,
        from_step=from_step,
    )
    chosen = first_chosen(context, where)
    # A short list of ids goes whole, though that may take several batches.
    send_all = not record.behind
    with context.store.replays.start(record, where) as opened:
        opened.record.pacing = pacing.begin(opened.record.pacing)
        batch = _send_next(opened)
        sent = list(batch.queued)
        while (send_all and batch.queued) or (not sent and _only_skipped(opened.record.pacing, batch)):
            batch = _send_next(opened)
            sent += batch.queued

    reservation = batch.reservation
    while reservation is not None:
        with publish(context.store, context.republisher, reservation, queue) as (opened, publication):
            sent += [letter.id for letter in publication.published]
            refused = not sent and _prevents_start(publication.error, where)
            if refused:
                opened.delete()
            go_on = send_all and not refused and not publication.broker_failed
            reservation = _send_next(opened).reservation if go_on else None
        if refused and publication.error is not None:
            raise publication.error

    record = opened.record
    if record.pacing.total:
        context.audit("replay", f"{record.target} ({record.pacing.total:,} in replay {record.id})", reason, chosen)
    return record, sent


def _only_skipped(progress: Pacing, batch: SendResult) -> bool:
    """Whether to look further for a first job, so that the caller learns at once if none can be sent."""
    return bool(batch.skipped) and batch.reservation is None and progress.skipped < _MAX_SKIPPED_AT_START


def _prevents_start(error: MulliganError | None, where: JobFilter) -> bool:
    """A letter that can never be sent is an error only to an operator who named it."""
    if isinstance(error, InvalidPayload):
        return where.ids is not None
    return error is not None


def advance(store: DeadLetterStore, republisher: Republisher | None = None, *, only: str | None = None) -> bool:
    """Send the next batch of each active replay, or of the one named. Returns whether another is due soon."""
    due_soon = False
    for replay_id in [only] if only else store.replays.active():
        try:
            _advance_replay(store, republisher, replay_id)
        except ConfigurationError:
            # This process knows no broker, and leaves the replay to one that does.
            if only:
                raise
        else:
            due_soon = True
    return due_soon


def _advance_replay(store: DeadLetterStore, republisher: Republisher | None, replay_id: str) -> None:
    with store.replays.open(replay_id, wait=False) as opened:
        if opened is None:
            return
        before = opened.record.pacing
        batch = _send_next(opened)
    if batch.reservation is not None:
        with publish(store, republisher, batch.reservation, opened.record.queue) as (opened, publication):
            error = publication.error
        if isinstance(error, ConfigurationError):
            raise error
    after = opened.record.pacing
    if after.state != before.state:
        level = logging.WARNING if after.state == "halted" else logging.INFO
        outcome = after.note or f"{after.succeeded:,} of {after.total:,} succeeded"
        log.log(level, "replay %s %s: %s", replay_id, after.state, outcome)


def _send_next(opened: OpenReplay) -> SendResult:
    now = opened.now()
    results = opened.results()
    progress = pacing.limit_start_rate(pacing.observe(opened.record.pacing, results), results.unstarted, now)
    count = pacing.allowance(progress, now)
    result = opened.send(count) if count else SendResult()
    opened.record.pacing = pacing.dispatched(progress, len(result.queued), result.skipped, now)
    return result


def find(store: DeadLetterStore, replay_id: str) -> ReplayRecord:
    record = store.replays.get(str(replay_id).strip())
    if record is None:
        raise replay_not_found(replay_id)
    return record


def cancel_or_resume(context: AdminContext, replay_id: str, *, resume: bool, reason: str | None) -> ReplayRecord:
    """Cancel or resume a replay. Jobs in flight still run after a cancel, and a resume starts with a new canary."""
    action = "resume" if resume else "cancel"
    allowed_states = ("halted", "cancelled") if resume else ("running", "halted")
    with context.store.replays.open(str(replay_id).strip(), wait=True) as opened:
        if opened is None:
            raise replay_not_found(replay_id)
        record = opened.record
        if record.pacing.state not in allowed_states:
            raise Conflict(f"replay {record.id} is {record.pacing.state}, so there is nothing to {action}")
        # Failures from before the fix must not count against the new canary.
        stopped = pacing.observe(replace(record.pacing, state="cancelled"), opened.results())
        record.pacing = pacing.begin(stopped) if resume else stopped
        batch = _send_next(opened)
    context.audit(f"{action}-replay", f"replay {record.id}", reason)
    if batch.reservation is not None:
        with publish(context.store, context.republisher, batch.reservation, record.queue) as (opened, _):
            record = opened.record
    return record


def give_up(store: DeadLetterStore, replay_id: str, note: str) -> None:
    """Cancel a running replay for a reason of Mulligan's own."""
    with store.replays.open(replay_id, wait=False) as opened:
        if opened is not None and opened.record.pacing.state == "running":
            opened.record.pacing = replace(opened.record.pacing, state="cancelled", note=note)
