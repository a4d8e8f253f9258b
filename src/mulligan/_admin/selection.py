"""Which jobs a bulk operation touches."""

from collections.abc import Iterator, Sequence
from typing import TypedDict

from msgspec.structs import replace

from mulligan._admin.context import MAX_JOBS_NAMED, AdminContext
from mulligan._admin.dead_letters.causes import find_cause
from mulligan._admin.name_lookup import stored_spelling
from mulligan._contracts.queries import JobFilter, JobRecord
from mulligan._core.data.text import one_line
from mulligan._core.errors import ConfigurationError, NotFound
from mulligan._core.jobs import FINAL_STATES, STATES, State

MAX_IDS = 1_000

_IDS_LISTED = 20
_PAGE = 100


class Selection(TypedDict, total=False):
    """The filters by which `Admin` chooses jobs, which it describes. A job must match every filter that is given."""

    ids: Sequence[str] | None
    cause: str | None
    task: str | None
    queue: str | None
    reference: str | None
    tenant: str | None
    parent: str | None
    search: str | None
    state: str | None
    error: str | None
    failed_in: str | None
    previewed: str | None
    all: bool


def filter_of(context: AdminContext, selection: Selection) -> JobFilter:
    if unknown := selection.keys() - Selection.__annotations__.keys():
        raise ConfigurationError(
            f"jobs cannot be chosen by {min(unknown)!r}; use {', '.join(Selection.__annotations__)}"
        )
    ids, cause = selection.get("ids"), selection.get("cause")
    if isinstance(ids, str):
        ids = [ids]
    if ids is not None and len(ids) > MAX_IDS:
        raise ConfigurationError(f"{len(ids):,} ids are more than the limit of {MAX_IDS:,}; choose by cause or filter")
    if failed_in := selection.get("failed_in"):
        failed = _failed_in(context, str(failed_in).strip())
        ids = failed if ids is None else [job_id for job_id in ids if str(job_id).strip() in failed]
    error = (selection.get("error") or "").strip()
    found = find_cause(context, cause, resolved_too=bool(selection.get("previewed"))) if cause else None
    return JobFilter(
        exception_classes=(error,) if error else None,
        ids=None if ids is None else tuple(dict.fromkeys(str(job_id).strip() for job_id in ids)),
        cause=found.id if found else None,
        member_ids=found.member_ids if found and found.member_ids else None,
        task=stored_spelling(context, "task", selection.get("task") or ""),
        queue=stored_spelling(context, "queue", selection.get("queue") or ""),
        reference=stored_spelling(context, "reference", selection.get("reference") or ""),
        tenant=selection.get("tenant") or None,
        parent=str(selection.get("parent") or "").strip().removeprefix("#") or None,
        search=(selection.get("search") or "").strip() or None,
        state=_parse_state(selection.get("state")),
    )


def _failed_in(context: AdminContext, replay_id: str) -> Sequence[str]:
    if context.store.replays.get(replay_id) is None:
        raise replay_not_found(replay_id)
    return context.store.replays.jobs(replay_id, MAX_IDS).failed


def _parse_state(text: str | None) -> State | None:
    state = next((state for state in STATES if state == (text or "").strip().lower()), None)
    if text and state is None:
        raise ConfigurationError(f"{text!r:.40} is not a state; use one of {', '.join(STATES)}")
    return state


def bulk_filter(context: AdminContext, selection: Selection, verb: str) -> JobFilter:
    """A filter for a bulk change. A cancel covers live jobs.

    The others cover dead letters, and a replay of a cause or a list also jobs that are retrying.
    """
    where = filter_of(context, selection)
    # Only for a cancel does a state alone narrow the choice much.
    if (where if verb == "cancel" else replace(where, state=None)) == JobFilter() and not selection.get("all"):
        raise ConfigurationError(f"say what to {verb}: job ids, a cause, a filter such as a task, or all")
    if verb == "cancel":
        if where.state in FINAL_STATES:
            raise ConfigurationError(f"only waiting and running jobs can be cancelled, not {where.state} ones")
        return where
    allowed = ("dead", "retrying") if verb == "replay" else ("dead",)
    if where.state not in (None, *allowed):
        raise ConfigurationError(f"only {' and '.join(allowed)} jobs can be chosen to {verb}, not {where.state} ones")
    with_retrying = verb == "replay" and (where.cause is not None or where.ids is not None)
    return where if where.state or with_retrying else replace(where, state="dead")


def describe(where: JobFilter) -> str:
    """A filter in words, for messages and the audit log."""
    # The ids beside a search may be what is left of it without the hidden matches, and would tell of those.
    if where.ids == () and not where.search:
        return "an empty list of jobs"
    if where.ids is not None and not where.search:
        noun = "job" if len(where.ids) == 1 else "jobs"
        listed = ", ".join(one_line(job_id, 40) for job_id in where.ids[:_IDS_LISTED])
        more = f" and {len(where.ids) - _IDS_LISTED:,} more" if len(where.ids) > _IDS_LISTED else ""
        return f"{noun} {listed}{more}"
    terms = [
        f"{name} {one_line(value, 200)}"
        for name in ("cause", "task", "queue", "reference", "tenant", "parent", "search")
        if (value := getattr(where, name))
    ]
    terms += [f"error {one_line(name, 200)}" for name in where.exception_classes or ()]
    return ", ".join(terms) or ("all retrying jobs" if where.state == "retrying" else "all dead letters")


def task_of(context: AdminContext, where: JobFilter) -> str | None:
    """The one task that a filter's jobs belong to, if that follows from the filter."""
    stored_id = where.member_ids[0] if where.member_ids else where.cause
    cause = stored_id and context.store.dead_letters.cause(stored_id)
    return cause.task if cause else where.task


def after_every_death(context: AdminContext) -> float:
    """A time after that of every present dead letter, also if the store's clock has gone back."""
    newest = context.store.queries.jobs(JobFilter(state="dead"), 1)
    return max([context.store.now(), *(letter.finished_at or 0.0 for letter in newest)]) + 0.001


def first_chosen(context: AdminContext, where: JobFilter) -> list[JobRecord]:
    """As many of the dead and retrying jobs that match as the audit log names."""
    chosen = context.store.dead_letters.page(where, MAX_JOBS_NAMED) if where.state != "retrying" else []
    if where.state != "dead" and len(chosen) < MAX_JOBS_NAMED:
        chosen += context.store.queries.jobs(replace(where, state="retrying"), MAX_JOBS_NAMED - len(chosen))
    return chosen


def pages(context: AdminContext, where: JobFilter) -> Iterator[list[JobRecord]]:
    """Whole dead letters, oldest first, in bounded memory."""
    page = context.store.dead_letters.page(where, _PAGE, whole=True)
    while page:
        yield page
        page = context.store.dead_letters.page(where, _PAGE, after=page[-1], whole=True)


def replay_not_found(replay_id: str) -> NotFound:
    return NotFound(f"there is no replay {replay_id!r:.60}; `mulligan replays` lists them")
