"""Every ending, revival and removal of a job, with all that follows from it.

No other module moves a job between the tables or deletes one. Each function here changes the jobs, then their unique
keys, then asks for checks of what waited for them, and changes the counters of causes last. Every transaction thus
takes its row locks in one order, and holds the counters, which all workers share, for the shortest time.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from mulligan._contracts.dead_letter_stats import Exit
from mulligan._contracts.queue import ORDER_LINK, PARENT_LINK, UNIQUE_KEY_LINK, Settlement
from mulligan._core.dispatch.lanes import FLAG_BITS, lane_id
from mulligan._core.dispatch.parking import ParkedOn, is_debounce_key
from mulligan._core.dispatch.tenants import turn_of
from mulligan._core.failures.failure import Failure
from mulligan._core.replays import skips
from mulligan._core.replays.auto_replay import MAX_TIMES
from mulligan._core.retries.rules import MAX_PRIORITY
from mulligan._stores.byte_budget import ByteBudget
from mulligan._stores.sql import dead_hooks, job_events, lanes, limiters, order_keys, parking, unique_keys
from mulligan._stores.sql.columns import DEAD, FINISHED, LIVE, Table, carried
from mulligan._stores.sql.database import Columns, Rows, Session
from mulligan._stores.sql.dead_letters import causes, stats
from mulligan._stores.sql.steps import children
from mulligan._stores.sql.steps import table as saved_calls

# Endings

_STARTED = ":now + (r.started - :clock)"
_COMPLETED = carried(
    LIVE,
    FINISHED,
    state="'completed'",
    started_at=f"coalesce(j.started_at, {_STARTED})",
    claimed_at=_STARTED,
    finished_at=":now + (r.finished - :clock)",
    attempts="j.attempts + 1",
    result="r.result",
)
_CANCELLED = carried(LIVE, FINISHED, state="'cancelled'", finished_at=":now", worker=None, claimed_at=None)
_DIED = carried(
    LIVE,
    DEAD,
    finished_at=":now",
    first_failed_at="coalesce(j.first_failed_at, :now)",
    last_failed_at="coalesce((SELECT max(a.finished_at) FROM mulligan.job_attempts a WHERE a.job = j.id), :now)",
    key_ttl="(SELECT k.ttl FROM mulligan.unique_keys k WHERE k.key = j.key AND k.job = j.id)",
    auto_replays="greatest(j.auto_replays, :least_auto_replays)",
    cause="r.cause",
    retries="r.retries",
    exception_class="r.exception_class",
    exception_message="r.exception_message",
    traceback="r.traceback",
    keeps_order="r.keeps_order",
    holds_order="j.holds_order * r.keeps_order",
)


class JobFailure(msgspec.Struct, frozen=True, gc=False):
    """A failure that is the job's own. `retries` is how many the job has had."""

    job: int
    task: str
    failure: Failure
    retries: int
    died: bool
    expired: bool = False
    call: str | None = None  # the wait whose uncaught error killed the job, and which a replay forgets


def complete(session: Session, settlements: Sequence[Settlement], clock: float) -> set[int]:
    """Complete the jobs whose claim is current, and return their ids."""
    rows = Columns(
        "job bigint, claim bigint, started float8, finished float8, result bytea",
        [
            [claim.id for claim, _ in settlements],
            [claim.token for claim, _ in settlements],
            [outcome.started for _, outcome in settlements],
            [outcome.finished for _, outcome in settlements],
            [outcome.result for _, outcome in settlements],
        ],
    )
    claim_is_current = "j.id = r.job AND j.token = r.claim"
    completed = set(session.move(LIVE, FINISHED, _COMPLETED, claim_is_current, rows, clock=clock))
    if linked := [claim for claim, _ in settlements if claim.links and claim.id in completed]:
        unique_keys.start_ttl(session, FINISHED, [claim.id for claim in linked if claim.links & UNIQUE_KEY_LINK])
        _check_order_keys(session, FINISHED, [claim.id for claim in linked if claim.links & ORDER_LINK])
        children.note_finished(session, [claim.id for claim in linked if claim.links & PARENT_LINK])
    return completed


def cancel(session: Session, ids: Sequence[int]) -> None:
    """Cancel live jobs that the caller has locked."""
    if ids:
        session.move(LIVE, FINISHED, _CANCELLED, "j.id = r.job", Rows("job bigint", [(job,) for job in ids]))
        unique_keys.start_ttl(session, FINISHED, ids)
        _check_order_keys(session, FINISHED, ids)
        children.note_finished(session, ids)
        saved_calls.cancel_waits(session, ids)


def fail(session: Session, failures: Sequence[JobFailure], release: str | None) -> None:
    """Count failures under their causes, and make dead letters of the jobs that died. The caller has locked them."""
    _move_to_dead_letters(session, [one for one in failures if one.died and one.call is None], least_auto_replays=0)
    if by_waits := [one for one in failures if one.died and one.call is not None]:
        _move_to_dead_letters(session, by_waits, least_auto_replays=MAX_TIMES)
        saved_calls.forget_at_replay(session, [(one.job, str(one.call)) for one in by_waits])
    causes.record(session, [(one.task, one.failure, one.died) for one in failures], release)


def bury(session: Session, death: JobFailure, *, already_counted: bool) -> None:
    """Make a dead letter of a waiting job that the caller has locked. No automatic replay will take it."""
    _move_to_dead_letters(session, [death], least_auto_replays=MAX_TIMES)
    dead_hooks.leave(session, [death.job])
    if already_counted:
        causes.change_dead(session, {death.failure.cause: 1})
        stats.count_added(session, [(death.task, death.failure.exception_class)])
    else:
        causes.record(session, [(death.task, death.failure, True)], None)


def _move_to_dead_letters(session: Session, deaths: Sequence[JobFailure], *, least_auto_replays: int) -> None:
    if not deaths:
        return
    keeping = _keeping_order(session, deaths)
    rows = Rows(
        "job bigint, retries integer, cause text, exception_class text, exception_message text, traceback text, "
        "keeps_order integer",
        [
            (one.job, one.retries, why.cause, why.exception_class, why.message, why.traceback, int(one.job in keeping))
            for one in deaths
            for why in [one.failure]
        ],
    )
    moved = session.move(LIVE, DEAD, _DIED, "j.id = r.job", rows, least_auto_replays=least_auto_replays)
    unique_keys.start_ttl(session, DEAD, moved)
    _check_order_keys(session, DEAD, moved)
    children.note_deaths(session, moved)


def _keeping_order(session: Session, deaths: Sequence[JobFailure]) -> set[int]:
    """Those of the dying jobs for which the later jobs of their ordering keys go on waiting."""
    rows = session.run(
        "SELECT id, task, order_key FROM mulligan.jobs WHERE id = ANY(:ids) AND order_key || '' <> ''",
        ids=[death.job for death in deaths if not death.expired],
    )
    configs = limiters.stored_configs(session, {task for _, task, _ in rows})
    skipping = {task for task, config in configs.items() if config.order_skips_dead}
    return {job for job, task, order_key in rows if task not in skipping and not is_debounce_key(order_key)}


def _check_order_keys(session: Session, table: Table, ids: Sequence[int]) -> None:
    """Ask for checks of the ordering keys of jobs that have just moved to `table`."""
    if ids:
        rows = session.run_prepared(f"SELECT order_key FROM mulligan.{table} WHERE id = ANY(:ids)", ids=list(ids))
        parking.request_checks(session, [ParkedOn("order", key) for (key,) in rows if key is not None])


# Revivals

_BELOW_EVERY_PRIORITY = -MAX_PRIORITY - 1
_DESTINATIONS = "job bigint, new_queue text, new_lane bigint, turn integer"
_REPLAY_PRIORITY = "coalesce(CAST(:claim_priority AS integer), j.priority)"
_REVIVED = carried(
    DEAD,
    LIVE,
    state="'queued'",
    queue="r.new_queue",
    lane="r.new_lane",
    turn="r.turn",
    claim_priority=_REPLAY_PRIORITY,
    run_at=":now",
    cause=None,
    expires_at="CASE WHEN :automatic = 1 THEN j.expires_at END",
    auto_replays="j.auto_replays + :automatic",
)


class ReplayOptions(NamedTuple):
    """How a replay queues its jobs.

    With `lowest_priority`, they wait for all other jobs. If `automatic`, they still expire.
    """

    queue: str | None
    lowest_priority: bool
    automatic: bool
    from_step: str | None = None

    @property
    def claim_priority(self) -> int | None:
        return _BELOW_EVERY_PRIORITY if self.lowest_priority else None


class _Letter(NamedTuple):
    """What others need to know of a dead letter that is leaving. The fields are named as the columns."""

    id: int
    cause: str
    task: str
    exception_class: str
    finished_at: float
    order_key: str | None


_LETTER_COLUMNS = ", ".join(_Letter._fields)


class Replayed(NamedTuple):
    """The jobs that a replay queued, and for each of the others the reason from `skips`."""

    queued: list[int]
    skipped: dict[int, str]


class _Candidate(NamedTuple):
    """A locked dead letter that a replay wants to queue."""

    letter: _Letter
    queue: str
    keys: int  # as `Lane.keys`
    tenant: str | None
    has_key: bool
    is_expired: bool


def replay(session: Session, attempts: Mapping[int, int], options: ReplayOptions) -> Replayed:
    """Queue dead letters and retrying jobs now.

    `attempts` has each job's number of attempts when the replay chose it. A job that has run since is left alone. So
    is a letter whose unique key a live job holds, and in an automatic replay one that has expired.
    """
    candidates = _lock_candidates(session, attempts)
    others = {job: attempts[job] for job in attempts.keys() - candidates.keys()}
    retried = _retry_now(session, others, options) if others else []
    skipped = dict.fromkeys(others.keys() - set(retried), skips.GONE)
    if options.automatic:
        skipped |= {job: skips.EXPIRED for job, one in candidates.items() if one.is_expired}
    keyed = [job for job, one in candidates.items() if one.has_key and job not in skipped]
    skipped |= dict.fromkeys(set(keyed) - unique_keys.take_back(session, keyed), skips.KEY_IN_USE)
    remaining = [one.letter for job, one in candidates.items() if job not in skipped]
    skipped |= dict.fromkeys(_superseded(session, remaining), skips.KEY_IN_USE)

    revived = [one for job, one in candidates.items() if job not in skipped]
    queued = [one.letter.id for one in revived] + retried
    saved_calls.forget_from(session, queued, options.from_step)
    _revive(session, revived, options)
    _count_departures(session, [one.letter for one in revived], "replayed")
    session.wake_workers()
    return Replayed(queued, skipped)


def _lock_candidates(session: Session, attempts: Mapping[int, int]) -> dict[int, _Candidate]:
    """Those of the jobs that are dead letters, and have not run since the replay chose them."""
    # Locked in the order of their ids, as by every other replay and by a discard, or two would deadlock.
    rows = session.run(
        f"""SELECT attempts, queue, {lanes.KEYS}, tenant, key IS NOT NULL, expires_at <= :now, {_LETTER_COLUMNS}
            FROM mulligan.dead_letters j WHERE id = ANY(:ids) ORDER BY id FOR UPDATE""",
        ids=list(attempts),
    )
    candidates = {}
    for attempts_now, queue, keys, tenant, has_key, is_expired, *fields in rows:
        letter = _Letter(*fields)
        if attempts_now == attempts[letter.id]:
            candidates[letter.id] = _Candidate(letter, queue, keys, tenant, bool(has_key), bool(is_expired))
    return candidates


def _superseded(session: Session, letters: Sequence[_Letter]) -> list[int]:
    """The debounced ones among the letters whose key has a live job, or a newer letter in this replay."""
    debounced = [letter for letter in letters if is_debounce_key(letter.order_key)]
    newest = {str(letter.order_key): letter.id for letter in sorted(debounced)}
    free = {newest[key] for key, head in order_keys.heads(session, newest).items() if head is None}
    return [letter.id for letter in debounced if letter.id not in free]


def _revive(session: Session, candidates: Sequence[_Candidate], options: ReplayOptions) -> None:
    if not candidates:
        return
    destinations = []
    for one in candidates:
        queue = options.queue or one.queue
        destinations.append((one.letter.id, queue, lane_id(queue, one.letter.task, one.keys), turn_of(one.tenant)))
    session.move(
        DEAD,
        LIVE,
        _REVIVED,
        "j.id = r.job",
        Rows(_DESTINATIONS, destinations),
        claim_priority=options.claim_priority,
        automatic=int(options.automatic),
    )
    saved_calls.forget(session, [one.letter.id for one in candidates], "forget_at_replay = 1")


def _retry_now(session: Session, attempts: Mapping[int, int], options: ReplayOptions) -> list[int]:
    # The state is compared through an expression, or PostgreSQL may scan the index of retrying jobs for it.
    rows = session.run(
        f"""SELECT id, attempts, task, queue, {lanes.KEYS}, lane, turn FROM mulligan.jobs j
           WHERE id = ANY(:ids) AND state || '' = 'retrying' ORDER BY id FOR UPDATE""",
        ids=list(attempts),
    )
    destinations = []
    for job, attempts_now, task, own_queue, keys, lane, turn in rows:
        if attempts_now == attempts[job]:
            queue = options.queue or own_queue
            destinations.append((job, queue, lane_id(queue, task, keys) | (lane & FLAG_BITS), turn))
    queued = session.run(
        f"""UPDATE mulligan.jobs AS j
            SET state = 'queued', run_at = :now, queue = r.new_queue, lane = r.new_lane,
                claim_priority = {_REPLAY_PRIORITY}
            FROM {{rows}} WHERE j.id = r.job RETURNING id""",
        Rows(_DESTINATIONS, destinations),
        claim_priority=options.claim_priority,
    )
    return [job for (job,) in queued]


# Removals


def discard(session: Session, ids: Sequence[int], condition: str, params: Mapping[str, Any]) -> int:
    """Delete those of the dead letters `j` for which `condition` holds once they are locked, with their histories."""
    locked = _lock_letters(session, ids, condition, params)
    children.note_discards(session, locked)
    letters = _delete_letters(session, locked)
    _delete_attempts(session, locked)
    saved_calls.forget(session, locked, "true")
    saved_calls.delete_signals(session, locked)
    parking.request_checks(session, [ParkedOn("order", one.order_key) for one in letters if one.order_key is not None])
    _count_departures(session, letters, "removed")
    return len(letters)


def remove_republished(session: Session, ids: Sequence[int]) -> None:
    """Delete dead letters that went back to their broker. Their attempts stay, in case they die again."""
    _count_departures(session, _delete_letters(session, _lock_letters(session, ids, "true", {})), "replayed")


def prune_finished(
    session: Session, keep: float, limit: int, budget: ByteBudget, condition: str = "true", **params: Any
) -> bool:
    """Delete a batch of completed jobs that ended over `keep` seconds ago, and one of cancelled ones.

    Returns whether there may be more.
    """
    deleted, more = [], False
    for state in ("completed", "cancelled"):
        old = session.run(
            f"""SELECT id, length(payload) + coalesce(length(result), 0) + coalesce(length(meta), 0)
                FROM mulligan.finished_jobs WHERE state = '{state}' AND finished_at <= :now - :keep AND {condition}
                ORDER BY finished_at LIMIT {limit} FOR UPDATE SKIP LOCKED""",
            keep=keep,
            **params,
        )
        if batch := old[: budget.how_many(size for _, size in old)]:
            deleted += session.run(
                """DELETE FROM mulligan.finished_jobs WHERE id = ANY(:ids)
                   RETURNING id, attempts > 1 OR state = 'cancelled'""",
                ids=[job for job, _ in batch],
            )
            more |= len(batch) < len(old) or len(old) == limit
    _delete_attempts(session, [job for job, has_attempt_rows in deleted if has_attempt_rows])
    saved_calls.prune(session, [job for job, _ in deleted])
    return more


def _lock_letters(session: Session, ids: Sequence[int], condition: str, params: Mapping[str, Any]) -> list[int]:
    # The CASE keeps a planner from preferring an index on the condition to the ids.
    rows = session.run(
        f"""SELECT j.id FROM mulligan.dead_letters j
            WHERE j.id = ANY(:chosen) AND CASE WHEN {condition} THEN true ELSE false END ORDER BY j.id FOR UPDATE""",
        chosen=list(ids),
        **params,
    )
    return [letter for (letter,) in rows]


def _delete_letters(session: Session, ids: list[int]) -> list[_Letter]:
    rows = session.run(f"DELETE FROM mulligan.dead_letters WHERE id = ANY(:ids) RETURNING {_LETTER_COLUMNS}", ids=ids)
    return [_Letter(*row) for row in rows]


def _delete_attempts(session: Session, ids: list[int]) -> None:
    if ids:
        session.run("DELETE FROM mulligan.job_attempts WHERE job = ANY(:ids)", ids=ids)
        job_events.delete(session, ids)


def _count_departures(session: Session, letters: Sequence[_Letter], how: Exit) -> None:
    causes.uncount(session, [letter.cause for letter in letters])
    stats.count_gone(session, how, [(letter.task, letter.exception_class, letter.finished_at) for letter in letters])
