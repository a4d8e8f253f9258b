"""The `JobWriter` of a SQL store."""

from collections.abc import Sequence
from typing import cast

from mulligan._contracts.enqueue import NewJob, Reservation
from mulligan._core.errors import ConfigurationError
from mulligan._stores.sql import lanes, unique_keys
from mulligan._stores.sql.caller_transaction import (
    run_statements,
    run_statements_async,
    wrap_connection,
    wrap_connection_async,
)
from mulligan._stores.sql.database import Database, Rows, Session
from mulligan._stores.sql.insert import insert_and_commit, insert_reserved, insert_statements


class SqlJobWriter:
    """Adds jobs, in a transaction of its own or in the caller's."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, jobs: Sequence[NewJob], connection: object = None) -> list[str]:
        caller_connection = None if connection is None else wrap_connection(connection, self._database)
        if caller_connection is not None:
            if caller_connection.is_async:
                raise ConfigurationError("the connection is async; use `await task.using(connection=...).aenqueue()`")
            statements = insert_statements(self._database, jobs, caller_connection.driver)
            return _as_text(run_statements(statements, caller_connection, self._database))
        return _as_text(insert_and_commit(self._database, jobs))

    async def add_async(self, jobs: Sequence[NewJob], connection: object = None) -> list[str]:
        import asyncio

        caller_connection = None if connection is None else await wrap_connection_async(connection, self._database)
        if caller_connection is None:
            return await asyncio.to_thread(self.add, jobs)
        statements = insert_statements(self._database, jobs, caller_connection.driver)
        if caller_connection.is_async:
            return _as_text(await run_statements_async(statements, caller_connection, self._database))
        # A sync connection may belong to this thread, so it is used here.
        return _as_text(run_statements(statements, caller_connection, self._database))

    def reserve(self, jobs: Sequence[NewJob]) -> list[Reservation]:
        with self._database.session("durable") as session:
            ids = session.reserve_ids(len(jobs))
            owners = [_owner(session, job) for job in jobs]
        return list(map(Reservation, ids, owners))

    def add_reserved(self, jobs: Sequence[NewJob], reservations: Sequence[Reservation]) -> list[str]:
        with self._database.session("durable") as session:
            return _as_text(insert_reserved(session, jobs, [reservation.id for reservation in reservations]))

    def backlog(self, task: str, queue: str, most: int) -> int:
        with self._database.session("seek") as session:
            queued = session.for_each(
                "{seek}",
                """SELECT count(*) FROM (
                       SELECT 1 FROM mulligan.jobs WHERE state = 'queued' AND lane = r.lane LIMIT :most) AS few""",
                Rows("lane bigint", [(lane.id,) for lane in lanes.find(session, [queue]) if lane.task == task]),
                most=most,
            )
            parked = session.run(
                """SELECT count(*) FROM (SELECT 1 FROM mulligan.jobs
                       WHERE parked_on IS NOT NULL AND task = :task AND queue = :queue LIMIT :most) AS few""",
                task=task,
                queue=queue,
                most=most,
            )
        return min(most, sum(int(count) for (count,) in queued + parked))


def _owner(session: Session, job: NewJob) -> int | None:
    """The job that an enqueue of this one would return now, if that is another."""
    if job.max_wait is not None:
        waiting = "SELECT id FROM mulligan.jobs WHERE order_key = :key AND debounce_until IS NOT NULL"
        return cast(int | None, session.value(waiting, key=job.order_key))
    return None if job.key is None else cast(int | None, session.value(unique_keys.OWNER, key=job.key))


def _as_text(ids: Sequence[int]) -> list[str]:
    return list(map(str, ids))
