"""The forms of the INSERT into the jobs table, and a new job's values for each."""

import re
from collections.abc import Mapping
from functools import cached_property

from mulligan._contracts.enqueue import NewJob
from mulligan._core.dispatch.lanes import keys_of, lane_id
from mulligan._core.dispatch.tenants import turn_of
from mulligan._stores.sql.database import Row


class InsertForm:
    """A form of the INSERT. `inputs` has the type of each value sent. `columns` are SQL over those, as `r.NAME`."""

    def __init__(self, inputs: Mapping[str, str], columns: Mapping[str, str]) -> None:
        self.inputs = inputs
        self.columns = columns
        self.row_type = ", ".join(f"{name} {kind}" for name, kind in inputs.items())

    def parameters(self, row: Row) -> dict[str, object]:
        """A row of the inputs, by their names."""
        return dict(zip(self.inputs, row, strict=True))

    def _with_parameters(self, sql: str) -> str:
        """The SQL with a `:name` parameter for each input."""

        def parameter(match: re.Match[str]) -> str:
            name = match[1]
            return f"CAST(:{name} AS float8)" if self.inputs[name] == "float8" else f":{name}"

        return re.sub(r"\br\.(\w+)", parameter, sql)

    @cached_property
    def alike_columns(self) -> Mapping[str, str]:
        """`columns` for `AlikeJobs`, with a `:name` parameter for each input but the payload."""
        return {name: sql if name == "payload" else self._with_parameters(sql) for name, sql in self.columns.items()}

    @property
    def _values(self) -> str:
        return self._with_parameters(", ".join(self.columns.values()))

    @cached_property
    def named_sql(self) -> str:
        """For one job, with a `:name` parameter for each input."""
        return f"INSERT INTO mulligan.jobs AS j ({', '.join(self.columns)}) VALUES ({self._values})"

    @cached_property
    def select_sql(self) -> str:
        """Like `named_sql`, in a form to which a WHERE can be added."""
        return f"INSERT INTO mulligan.jobs ({', '.join(self.columns)}) SELECT {self._values}"

    @cached_property
    def numbered_sql(self) -> str:
        """For one job, with `:1` for the first input."""
        positions = {name: position for position, name in enumerate(self.inputs, 1)}
        return re.sub(r":(?!now\b)(\w+)", lambda match: f":{positions[match[1]]}", self.named_sql)


PLAIN = InsertForm(
    {"task": "text", "queue": "text", "lane": "bigint", "priority": "integer", "payload": "bytea"},
    {
        "task": "r.task",
        "queue": "r.queue",
        "lane": "r.lane",
        "priority": "r.priority",
        "claim_priority": "r.priority",
        "payload": "r.payload",
        "created_at": ":now",
        "run_at": ":now",
        "state": "'queued'",
    },
)
_DUE = "greatest(:now + r.delay, coalesce(r.run_after, 0))"
WITH_OPTIONS = InsertForm(
    {
        **PLAIN.inputs,
        "delay": "float8",
        "run_after": "float8",
        "expires_in": "float8",
        "expires_at": "float8",
        "key": "text",
        "reference": "text",
        "dependency_key": "text",
        "meta": "bytea",
        "order_key": "text",
        "tenant": "text",
        "turn": "integer",
        "parent": "bigint",
        "gather": "bigint",
    },
    {
        **PLAIN.columns,
        "run_at": _DUE,
        "state": f"CASE WHEN {_DUE} > :now THEN 'scheduled' ELSE 'queued' END",
        "expires_at": "coalesce(r.expires_at, :now + r.expires_in)",
        "key": "r.key",
        "reference": "r.reference",
        "dependency_key": "r.dependency_key",
        "meta": "r.meta",
        "order_key": "r.order_key",
        "tenant": "r.tenant",
        "turn": "r.turn",
        "parent": "r.parent",
        "gather": "r.gather",
    },
)
DEBOUNCED = InsertForm(
    {**WITH_OPTIONS.inputs, "max_wait": "float8"}, {**WITH_OPTIONS.columns, "debounce_until": ":now + r.max_wait"}
)
DEBOUNCED_WITH_ID = InsertForm({**DEBOUNCED.inputs, "id": "bigint"}, {**DEBOUNCED.columns, "id": "r.id"})
_FROM_NEWEST_CALL = (
    *("payload", "meta", "reference", "expires_at"),
    *("queue", "lane", "priority", "claim_priority", "dependency_key", "tenant", "turn"),
)
_NEW_DUE = "least(excluded.run_at, j.debounce_until)"
# The update locks the job, so no worker starts it before the newest call commits.
OR_UPDATE_WAITING_JOB = f"""
    ON CONFLICT (order_key) WHERE debounce_until IS NOT NULL DO UPDATE SET
        {", ".join(f"{name} = excluded.{name}" for name in _FROM_NEWEST_CALL)},
        run_at = {_NEW_DUE}, state = CASE WHEN {_NEW_DUE} > :now THEN 'scheduled' ELSE 'queued' END, parked_on = NULL"""


def has_no_options(job: NewJob) -> bool:
    """Whether the job has no option but its queue and priority."""
    has_time = not (job.run_after is job.expires_in is job.expires_at is None)
    has_key = job.key or job.dependency_key or job.order_key or job.tenant
    return not (has_time or has_key or job.delay or job.reference or job.meta or job.parent)


def plain_row(job: NewJob) -> Row:
    return job.task, job.queue, lane_id(job.queue, job.task), job.priority, job.payload


def row_with_options(job: NewJob) -> Row:
    return (
        job.task,
        job.queue,
        lane_id(job.queue, job.task, keys_of(job.dependency_key, job.order_key, job.tenant)),
        job.priority,
        job.payload,
        job.delay,
        job.run_after,
        job.expires_in,
        job.expires_at,
        job.key,
        job.reference,
        job.dependency_key,
        job.meta,
        job.order_key,
        job.tenant,
        turn_of(job.tenant),
        job.parent,
        job.gather,
    )


def form_of(job: NewJob) -> tuple[InsertForm, Row]:
    return (PLAIN, plain_row(job)) if has_no_options(job) else (WITH_OPTIONS, row_with_options(job))
