"""Preparing a call of a task that is given by its name."""

import logging
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from mulligan._admin.enqueue import by_name
from mulligan._core.errors import InvalidPayload
from mulligan._tasks.options import JobOptions
from mulligan._tasks.registry import Registry
from mulligan._tasks.task import Prepared

log = logging.getLogger("mulligan")


def prepare(
    registry: Registry, task: str, args: Sequence[Any], kwargs: Mapping[str, Any] | None, options: JobOptions
) -> Prepared[Any]:
    """See `App.enqueue`. Unless the application has the task, it reads the task's defaults from the store."""
    if not isinstance(args, list | tuple):
        raise InvalidPayload(f"args must be a list of the positional arguments, not a {type(args).__name__}")
    if kwargs is not None and not (isinstance(kwargs, Mapping) and all(isinstance(name, str) for name in kwargs)):
        raise InvalidPayload("kwargs must be a dict of the keyword arguments, with their names as its keys")
    is_own = isinstance(task, str) and task in registry.tasks
    saved = {} if is_own else registry.job_store().queries.tasks()
    builder = by_name(task, registry, saved, registry.settings.max_payload, options)
    job = builder.job_from_python(args, dict(kwargs or {}))
    if builder.note:
        _warn_once(builder.note)
    return Prepared(job.payload, job, options.get("connection") if registry.joins_transactions else None)


@lru_cache(maxsize=1_000)
def _warn_once(note: str) -> None:
    log.warning("%s", note)
