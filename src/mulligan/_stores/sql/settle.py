"""Saving the outcomes of a batch of attempts. Every change is checked against the claim's token."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec

from mulligan._contracts.queue import Claim, Outcome, Settlement, SettleResult, with_decision
from mulligan._core.dispatch.lanes import FLAG_BITS, RETRY_BIT, SUSPECT_BIT
from mulligan._core.dispatch.parking import on_call
from mulligan._core.jobs import FIRST_ATTEMPTS_KEPT, LAST_ATTEMPTS_KEPT
from mulligan._core.retries.decisions import Decision
from mulligan._core.settings import TaskConfig
from mulligan._stores.sql import breakers, parking, transitions
from mulligan._stores.sql.breakers import DependencyFailure
from mulligan._stores.sql.database import Row, Rows, Session
from mulligan._stores.sql.insert import insert
from mulligan._stores.sql.transitions import JobFailure

_CANCELLED = Decision("cancelled", note="cancelled")
_encode = msgspec.json.Encoder().encode

_FINISHED = ":now + (r.finished - :clock)"
_DECISION_COLUMNS = (
    "job bigint, claim bigint, next text, new_lane bigint, ran integer, started float8, finished float8, "
    "delay float8, new_priority integer, counters bytea, new_cause text, lasts float8, limiter text, streak bigint, "
    "subject text"
)
# `worker` stays, for the attempt's record. A job without a delay keeps its place in its queue.
_APPLY_DECISION = f"""
    UPDATE mulligan.jobs AS j SET
        state = CASE WHEN j.cancel_requested = 1 THEN 'cancelled' ELSE r.next END,
        token = NULL,
        parked_on = r.subject,
        lane = r.new_lane,
        attempts = j.attempts + r.ran,
        started_at = coalesce(j.started_at, :now + (r.started - :clock)),
        run_at = coalesce({_FINISHED} + r.delay, j.run_at),
        claim_priority = CASE WHEN r.delay IS NULL AND r.subject IS NULL THEN j.claim_priority
                              ELSE coalesce(r.new_priority, j.priority) END,
        failed_limiter = r.limiter,
        failed_streak = coalesce(r.streak, j.failed_streak),
        retry_counters = coalesce(r.counters, j.retry_counters),
        cause = coalesce(r.new_cause, j.cause),
        dies_at = CASE WHEN r.new_cause IS NULL THEN j.dies_at ELSE {_FINISHED} + r.lasts END,
        first_failed_at = coalesce(j.first_failed_at, CASE WHEN r.new_cause IS NOT NULL THEN {_FINISHED} END)
    FROM {{rows}} WHERE j.id = r.job AND j.token = r.claim
    RETURNING id, state, worker"""

_ATTEMPT_COLUMNS = (
    "job bigint, number integer, outcome text, started float8, finished float8, worker text, rule text, "
    "delay float8, class text, message text, traceback text, logs text"
)
_INSERT_ATTEMPTS = f"""
    INSERT INTO mulligan.job_attempts
        (job, number, outcome, started_at, finished_at, worker, rule, delay,
         exception_class, exception_message, traceback, logs)
    SELECT r.job, r.number, r.outcome, :now + (r.started - :clock), {_FINISHED}, r.worker, r.rule, r.delay,
           r.class, r.message, r.traceback, r.logs
    FROM {{rows}}"""


class _Applied(msgspec.Struct, frozen=True, gc=False):
    """A decision that the store accepted, with the state that the job is now in and the worker that had it."""

    claim: Claim
    outcome: Outcome
    decision: Decision
    state: str
    worker: str


def settle(
    session: Session,
    settlements: Sequence[Settlement],
    clock: float,
    release: str | None,
    tasks: Mapping[str, TaskConfig],
) -> SettleResult:
    """See `JobQueue.settle`."""
    observed = breakers.observe(session, settlements, tasks)
    result = SettleResult([], [])
    for batch in _batches_of_distinct_jobs(observed.settlements):
        _complete(session, batch, clock, result)
        _apply_decisions(session, batch, clock, release, observed.failures, result)
    if followups := [job for _, outcome in result.applied if outcome.followups for job in outcome.followups]:
        insert(session, followups)
    return result


def _batches_of_distinct_jobs(settlements: Sequence[Settlement]) -> Iterator[Sequence[Settlement]]:
    """A worker can hold a stale claim and a current one on the same job, and one statement would see only one."""
    while len({claim.id for claim, _ in settlements}) < len(settlements):
        last_positions = set({claim.id: position for position, (claim, _) in enumerate(settlements)}.values())
        yield [settlements[position] for position in sorted(last_positions)]
        settlements = [settlement for position, settlement in enumerate(settlements) if position not in last_positions]
    yield settlements


def _complete(session: Session, batch: Sequence[Settlement], clock: float, result: SettleResult) -> None:
    """Settle the attempts of the batch that succeeded, and add them to `result`."""
    successes = [settlement for settlement in batch if settlement[1].decision is None]
    if not successes:
        return
    completed = transitions.complete(session, successes, clock)
    if len(completed) == len(successes):
        result.applied.extend(successes)
        return
    for claim, outcome in successes:
        (result.applied if claim.id in completed else result.refused).append((claim, outcome))


def _apply_decisions(
    session: Session,
    batch: Sequence[Settlement],
    clock: float,
    release: str | None,
    dependency_failures: Mapping[int, DependencyFailure],
    result: SettleResult,
) -> None:
    """Settle the attempts of the batch that did not succeed, and add them to `result`."""
    decided = [(claim, outcome, outcome.decision) for claim, outcome in batch if outcome.decision is not None]
    if not decided:
        return
    rows = [
        _decision_row(claim, outcome, decision, dependency_failures.get(claim.id))
        for claim, outcome, decision in decided
    ]
    updated = session.run(_APPLY_DECISION, Rows(_DECISION_COLUMNS, rows), clock=clock)
    states = {job: (state, worker) for job, state, worker in updated}

    applied = []
    for claim, outcome, decision in decided:
        if claim.id not in states:
            result.refused.append((claim, outcome))
            continue
        state, worker = states[claim.id]
        applied.append(_Applied(claim, outcome, decision, state, worker))
        settlement = claim, outcome
        result.applied.append(with_decision(settlement, _CANCELLED) if state == "cancelled" else settlement)

    _record_attempts(session, [one for one in applied if one.outcome.kind is not None], clock)
    transitions.cancel(session, [one.claim.id for one in applied if one.state == "cancelled"])
    parking.request_checks(session, [_subject(one.claim, one.decision) for one in applied if one.state == "blocked"])
    transitions.fail(session, _own_failures(applied), release)
    if requeued := [one.claim for one in applied if one.state == "queued"]:
        session.floors.lower((claim.lane, claim.priority, claim.run_at) for claim in requeued)
        session.wake_workers()


def _is_own_failure(decision: Decision) -> bool:
    """Whether the failure is the job's own, unlike a neighbour's crash or a lost worker."""
    return decision.state in ("retrying", "dead")


def _own_failures(applied: Sequence[_Applied]) -> list[JobFailure]:
    failures = []
    for one in applied:
        claim, outcome, decision, state = one.claim, one.outcome, one.decision, one.state
        if outcome.failure is not None and _is_own_failure(decision) and state != "cancelled":
            died = state == "dead"
            retries = claim.counters.retries if died else 0
            expired = outcome.kind is None and claim.expired
            failures.append(JobFailure(claim.id, claim.task, outcome.failure, retries, died, expired, decision.call))
    return failures


def _decision_row(claim: Claim, outcome: Outcome, decision: Decision, failed: DependencyFailure | None) -> Row:
    ran = outcome.kind is not None
    retry_bit = RETRY_BIT if decision.state == "retrying" else claim.lane & RETRY_BIT
    if outcome.kind == "suspended":
        retry_bit = 0
    suspect_bit = SUSPECT_BIT if decision.suspect else 0
    return (
        claim.id,
        claim.token,
        "queued" if decision.delay == 0 else decision.state,
        (claim.lane & ~FLAG_BITS) | retry_bit | suspect_bit,
        int(ran),
        outcome.started if ran else None,
        outcome.finished if ran else None,
        decision.delay,
        decision.priority,
        None if decision.counters is None else _encode(decision.counters),
        outcome.failure.cause if outcome.failure is not None and _is_own_failure(decision) else None,
        decision.dies_in,
        *(failed or (None, None)),
        _subject(claim, decision),
    )


def _subject(claim: Claim, decision: Decision) -> str | None:
    """What a job that has suspended is parked on."""
    return str(on_call(claim.id, decision.call or "")) if decision.state == "blocked" else None


def _record_attempts(session: Session, attempts: Sequence[_Applied], clock: float) -> None:
    """Add the attempts to their jobs' histories, and drop the middle of a history that has grown too long."""
    if not attempts:
        return
    session.run(_INSERT_ATTEMPTS, Rows(_ATTEMPT_COLUMNS, [_attempt_row(attempt) for attempt in attempts]), clock=clock)
    for attempt in attempts:
        last_dropped = attempt.claim.attempt - LAST_ATTEMPTS_KEPT
        if last_dropped > FIRST_ATTEMPTS_KEPT:
            session.run(
                "DELETE FROM mulligan.job_attempts WHERE job = :job AND number > :first AND number <= :last",
                job=attempt.claim.id,
                first=FIRST_ATTEMPTS_KEPT,
                last=last_dropped,
            )


def _attempt_row(attempt: _Applied) -> Row:
    claim, outcome, decision = attempt.claim, attempt.outcome, attempt.decision
    failure = outcome.failure
    return (
        claim.id,
        claim.attempt,
        outcome.kind,
        outcome.started,
        outcome.finished,
        attempt.worker,
        decision.rule,
        None if attempt.state == "cancelled" else decision.delay,
        None if failure is None else failure.exception_class,
        None if failure is None else failure.message,
        None if failure is None else failure.traceback,
        outcome.logs,
    )
