"""The workers of a SQL store: their heartbeats, and the maintenance of jobs that any of them runs."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager

import msgspec

from mulligan._contracts.queries import WorkerRecord
from mulligan._contracts.queue import Claim
from mulligan._contracts.workers import LEASE, MAINTENANCE_BATCH, AbandonedJob, WorkerInfo
from mulligan._core.dispatch.batches import MAX_BATCH_BYTES, count_within
from mulligan._core.dispatch.leases import Lease
from mulligan._core.settings import Settings, TaskConfig
from mulligan._stores.byte_budget import ByteBudget
from mulligan._stores.sql import checks, dead_hooks, limiters, promotion, running, transitions, unique_keys
from mulligan._stores.sql.claims import marks, seeks
from mulligan._stores.sql.database import Database, Row, Rows, Session
from mulligan._stores.sql.migrate import require_compatible


def read_workers(database: Database, session: Session) -> list[WorkerRecord]:
    records = []
    jobs = running.by_worker(session)
    for worker, stored, started_at, seen_at, silence in session.run(
        "SELECT id, info, started_at, seen_at, :now - seen_at FROM mulligan.workers ORDER BY id"
    ):
        worker_info = msgspec.json.decode(stored, type=WorkerInfo)
        alive = silence < worker_info.lease and not database.is_known_dead(worker)
        records.append(WorkerRecord(worker, worker_info, started_at, seen_at, jobs[worker], alive))
    return records


def _first_batch(sizes: Sequence[Row], max_bytes: int) -> list[int]:
    """The ids of as many of these jobs as fit in a batch. Each is given as (id, bytes)."""
    return [job for job, _ in sizes[: count_within([size for _, size in sizes], max_bytes)]]


class SqlWorkerRegistry:
    """The `WorkerRegistry` of a SQL store."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._swept_until = ""
        self._prune_budget = ByteBudget()

    def publish(self, settings: Settings, tasks: Mapping[str, TaskConfig]) -> None:
        with self._database.session("write") as session:
            session.run(
                """INSERT INTO mulligan.app_settings (name, value) VALUES ('app', :value)
                   ON CONFLICT (name) DO UPDATE SET value = :value""",
                value=msgspec.json.encode(settings),
            )
            session.run(
                """INSERT INTO mulligan.task_configs (name, config)
                   SELECT r.name, r.config FROM {rows} WHERE true
                   ON CONFLICT (name) DO UPDATE SET config = excluded.config""",
                Rows("name text, config bytea", [(name, msgspec.json.encode(tasks[name])) for name in sorted(tasks)]),
            )

    def listen(self, worker: str, wake: Callable[[], None]) -> AbstractContextManager[object]:
        return self._database.listen(worker, wake)

    def heartbeat(self, worker: str, worker_info: WorkerInfo) -> None:
        with self._database.session("write") as session:
            require_compatible(self._database, session)
            session.run(
                """INSERT INTO mulligan.workers (id, started_at, seen_at, info)
                   VALUES (:worker, :now, :now, :worker_info)
                   ON CONFLICT (id) DO UPDATE SET seen_at = excluded.seen_at, info = excluded.info""",
                worker=worker,
                worker_info=msgspec.json.encode(worker_info),
            )

    def unregister(self, worker: str) -> None:
        with self._database.session("write") as session:
            session.run("DELETE FROM mulligan.workers WHERE id = :worker", worker=worker)
        self._database.forget_worker(worker)

    def leases(self) -> list[Lease]:
        with self._database.session("seek") as session:
            registered = session.run("SELECT id, info, seen_at FROM mulligan.workers")
            holders = running.select(session, "SELECT worker, min(claimed_at) FROM {running} AS j GROUP BY worker")
        # A worker that has jobs but no record gets the default lease, in case it has just come back.
        leases = {worker: Lease(worker, LEASE, claimed_at) for worker, claimed_at in holders}
        for worker, stored, seen_at in registered:
            duration = msgspec.json.decode(stored, type=WorkerInfo).lease
            leases[worker] = Lease(worker, duration, seen_at, self._database.is_known_dead(worker))
        return list(leases.values())

    def abandoned(self, workers: Sequence[str], max_bytes: int = MAX_BATCH_BYTES) -> list[AbandonedJob]:
        with self._database.session("seek") as session:
            sizes = running.select(
                session,
                f"""SELECT id, {seeks.SIZE} FROM {{running}} AS j
                    WHERE worker = ANY(:workers) LIMIT {MAINTENANCE_BATCH}""",
                workers=list(workers),
            )
            # The worker is compared again, since another observer may have recovered a job between the statements.
            rows = session.run(
                f"""SELECT worker, :now - claimed_at, {marks.CLAIM_COLUMNS} FROM mulligan.jobs
                    WHERE id = ANY(:ids) AND token IS NOT NULL AND worker || '' = ANY(:workers)""",
                ids=_first_batch(sizes, max_bytes),
                workers=list(workers),
            )
        if not sizes:
            for worker in workers:
                self.unregister(worker)
        return [AbandonedJob(Claim(*fields), worker, max(0.0, held_for)) for worker, held_for, *fields in rows]

    def take_expired(self, worker: str, max_bytes: int = MAX_BATCH_BYTES) -> list[Claim]:
        expired = "expires_at < :now AND token IS NULL ORDER BY expires_at"
        with self._database.session("seek") as session:
            if not session.run(f"SELECT 1 FROM mulligan.jobs WHERE {expired} LIMIT 1"):
                return []
        with self._database.session("write") as session:
            sizes = session.run(
                f"""SELECT id, {seeks.SIZE} FROM mulligan.jobs WHERE {expired}
                    LIMIT {MAINTENANCE_BATCH} FOR UPDATE SKIP LOCKED"""
            )
            rows = session.run(
                f"{marks.MARK_CLAIMED} WHERE id = ANY(:ids) RETURNING {marks.CLAIM_COLUMNS}",
                ids=_first_batch(sizes, max_bytes),
                token=marks.new_token(),
                worker=worker,
            )
        return [Claim(*row) for row in rows]

    def leave_for_dead_hooks(self, ids: Sequence[int]) -> None:
        with self._database.session("write") as session:
            dead_hooks.leave(session, ids)

    def take_for_dead_hooks(self, tasks: Sequence[str]) -> list[int]:
        return dead_hooks.take(self._database, tasks)

    def promote(self) -> int:
        with self._database.session("seek") as session:
            due = promotion.next_due(session)
        if due is None or due > 0:
            return 0
        with self._database.session("write") as session:
            return promotion.promote(session, {})

    def sweep_parked_jobs(self) -> int:
        with self._database.session("seek") as session:
            if not session.run("SELECT 1 FROM mulligan.jobs WHERE parked_on IS NOT NULL LIMIT 1"):
                return 0
        with self._database.session("write") as session:
            stranded, self._swept_until = checks.sweep(session, self._swept_until)
        return stranded

    def prune(self, keep_completed: float) -> bool:
        with self._prune_budget.adjusting(), self._database.session("write") as session:
            more = transitions.prune_finished(session, keep_completed, MAINTENANCE_BATCH, self._prune_budget)
            others = unique_keys.prune(session, MAINTENANCE_BATCH) + limiters.prune(session)
        return more or others >= MAINTENANCE_BATCH

    def prune_tasks(self, tasks: Sequence[str], keep_completed: float, since: float) -> bool:
        condition = "task = ANY(:tasks) AND finished_at > :since"
        with self._prune_budget.adjusting(), self._database.session("write") as session:
            return transitions.prune_finished(
                session,
                keep_completed,
                MAINTENANCE_BATCH,
                self._prune_budget,
                condition,
                tasks=list(tasks),
                since=since,
            )
