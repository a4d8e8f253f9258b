"""Counting failures under their causes. The counts change in the transaction that changes the jobs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from mulligan._contracts.history import TREND_STEP
from mulligan._core.failures.failure import Failure
from mulligan._stores.sql.database import Row, Rows, Session
from mulligan._stores.sql.dead_letters import stats

_TaskFailure = tuple[str, Failure, bool]
"""A task, its failure, and whether the job died of it."""


def record(
    session: Session,
    failures: Sequence[_TaskFailure],
    release: str | None,
    times: Sequence[tuple[float, float]] | None = None,
) -> None:
    """Count failures under their causes.

    Unless they have just happened, `times` has when each job first and last failed.
    """
    if not failures:
        return
    now = session.now()
    positions_by_cause: dict[str, list[int]] = defaultdict(list)
    for position, (_, failure, _) in enumerate(failures):
        positions_by_cause[failure.cause].append(position)
    data = []
    steps: Counter[tuple[str, int]] = Counter()
    # Sorted, so that two workers take their row locks in the same order.
    for cause, positions in sorted(positions_by_cause.items()):
        if times is None:
            first_seen = last_seen = now
            steps[cause, _step(now)] = len(positions)
        else:
            first_seen = min(now, *(times[position][0] for position in positions))
            last_failed = [min(now, times[position][1]) for position in positions]
            last_seen = max(last_failed)
            steps.update((cause, _step(moment)) for moment in last_failed)
        data.append(_cause_row([failures[position] for position in positions], first_seen, last_seen))
    session.run(
        """INSERT INTO mulligan.failure_causes AS c
               (id, task, exception_class, status, location, message, release, first_seen, last_seen, failures, dead)
           SELECT r.id, r.task, r.class, r.status, r.location, r.message, :release, r.earliest, r.latest,
                  r.failures, r.dead
           FROM {rows} WHERE true
           ON CONFLICT (id) DO UPDATE SET first_seen = least(c.first_seen, excluded.first_seen),
               last_seen = greatest(c.last_seen, excluded.last_seen),
               failures = c.failures + excluded.failures, dead = c.dead + excluded.dead""",
        Rows(
            "id text, task text, class text, status integer, location text, message text, "
            "earliest float8, latest float8, failures bigint, dead bigint",
            data,
        ),
        release=release,
    )
    add_steps(session, steps)
    stats.count_added(session, [(task, failure.exception_class) for task, failure, died in failures if died])


def _cause_row(failures: Sequence[_TaskFailure], first_seen: float, last_seen: float) -> Row:
    """The row for failures that share a cause. The last of them serves as its example."""
    task, example, _ = failures[-1]
    description = (example.exception_class, example.status, example.location, example.template)
    dead = sum([died for _, _, died in failures])
    return (example.cause, task, *description, first_seen, last_seen, len(failures), dead)


def uncount(session: Session, causes: Iterable[str]) -> None:
    """Count letters that have left, given by their causes. Call it last: others lock jobs first, then these rows."""
    change_dead(session, {cause: -count for cause, count in Counter(causes).items()})


def change_dead(session: Session, changes: Mapping[str, int]) -> None:
    """Add to the number of dead letters of each cause."""
    for cause in sorted(changes):
        session.run(
            "UPDATE mulligan.failure_causes SET dead = dead + :change WHERE id = :id", id=cause, change=changes[cause]
        )


def add_to_trends(session: Session, counts: Mapping[str, int]) -> None:
    step = _step(session.now())
    add_steps(session, {(series, step): count for series, count in counts.items()})


def _step(moment: float) -> int:
    return int(moment) // TREND_STEP * TREND_STEP


def add_steps(session: Session, counts: Mapping[tuple[str, int], int]) -> None:
    """Add to the time series. Each count is given under its series and the start of its step."""
    session.run(
        """INSERT INTO mulligan.time_series AS t (series, at, count)
           SELECT r.series, r.at, r.count FROM {rows} WHERE true
           ON CONFLICT (series, at) DO UPDATE SET count = t.count + excluded.count""",
        Rows("series text, at bigint, count bigint", [(*key, count) for key, count in sorted(counts.items())]),
    )
