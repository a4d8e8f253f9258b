"""The PostgreSQL store itself under faults, without workers."""

import os
import sys
import threading
from contextlib import ExitStack, nullcontext

import psycopg
import pytest

from mulligan import StoreError, StoreUnavailable
from tests.chaos.disk import Disk
from tests.stores.operations import add, alike, completed, counts, ids, job, race, settle, take
from tests.support.link import Link
from tests.support.postgres import PgBouncer, Postgres
from tests.support.waiting import until

OURS = "FROM pg_stat_activity WHERE application_name = 'mulligan' AND datname = current_database()"


@pytest.fixture
def admin(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        yield connection


def test_enqueue_gives_up_on_a_silent_link_and_works_again_afterwards(postgres, postgres_url, opened):
    opened(postgres_url)
    with Link(postgres.port) as link:
        store = opened(f"{link.through(postgres_url)}?deadline=2s")
        link.silence()

        def refused(number):
            with pytest.raises(StoreUnavailable, match="did not answer within 2s"):
                store.writer.add([job()] * (1 + number % 2))

        race(6, refused)
        link.restore()
        add(store)
        assert counts(store) == {"queued": 1}


def test_a_connection_killed_while_idle_costs_no_error(postgres_url, opened, admin):
    store = opened(postgres_url)
    admin.execute(f"SELECT pg_terminate_backend(pid) {OURS}")
    until(lambda: not admin.execute(f"SELECT 1 {OURS}").fetchall())
    assert [add(store)] == ids(take(store))


@pytest.mark.parametrize(
    ("jobs", "pooled"),
    [([job()], False), ([job()] * 2, False), (alike(2), False), ([job()], True), (alike(2), True)],
    ids=["one", "two", "alike", "one through a pooler", "alike through a pooler"],
)
def test_an_enqueue_that_gave_up_behind_a_lock_does_not_happen_later(
    postgres, postgres_url, opened, admin, jobs, pooled
):
    store = opened(postgres_url)
    with PgBouncer(postgres) if pooled else nullcontext() as pooler, psycopg.connect(postgres_url) as blocker:
        hasty = opened(f"{pooler.through(postgres_url) if pooler else postgres_url}?deadline=2s")
        blocker.execute("LOCK mulligan.jobs")
        with pytest.raises(StoreUnavailable):
            hasty.writer.add(jobs)
        until(lambda: not admin.execute(f"SELECT 1 {OURS} AND state = 'active'").fetchall(), 10, "the server to stop")
    assert counts(store) == {}


def test_a_forked_process_leaves_the_connections_of_its_parent_alone(postgres_url, opened):
    store = opened(postgres_url)
    if (child := os.fork()) == 0:
        try:
            add(store)
            store.close()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    add(store)
    assert counts(store) == {"queued": 2}


def test_a_role_needs_only_rights_on_rows_once_the_schema_exists(postgres_url, opened, admin):
    admin.execute("CREATE ROLE modest LOGIN")
    url = postgres_url.replace("postgres@", "modest@")
    with pytest.raises(StoreError, match="mulligan migrate"):
        opened(url)
    opened(postgres_url)
    admin.execute("GRANT USAGE ON SCHEMA mulligan TO modest")
    admin.execute("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA mulligan TO modest")
    store = opened(url)
    add(store, key="x")
    settle(store, take(store), completed())
    assert counts(store) == {"completed": 1}
    assert "error" not in [finding.level for finding in store.check()]


def test_a_worker_listens_again_after_its_connection_is_killed(postgres_url, opened, admin):
    store, woken = opened(postgres_url), threading.Event()
    listeners = f"SELECT pid {OURS} AND state = 'idle' AND query LIKE 'LISTEN%'"
    with store.workers.listen("w", woken.set):
        first = until(lambda: admin.execute(listeners).fetchone())
        admin.execute("SELECT pg_terminate_backend(%s)", first)
        until(lambda: admin.execute(listeners).fetchone() not in (None, first))
        # Twice, since starting to listen is a hint of its own.
        for _ in range(2):
            woken.clear()
            until(lambda: add(store) and woken.is_set(), 15, "a hint")
    until(lambda: not admin.execute(listeners).fetchall(), what="the listener to leave")


@pytest.mark.skipif(sys.platform != "linux", reason="it needs prlimit")
def test_a_server_that_panics_is_unavailable_and_has_not_refused_the_data(opened):
    with Postgres() as server, Disk(mount=False) as disk:
        store = opened(server.url())
        add(store)
        with psycopg.connect(server.url()) as connection:
            backends = [pid for (pid,) in connection.execute(f"SELECT pid {OURS}")]
        with disk.full(lambda: backends), pytest.raises(StoreUnavailable, match="could not write to log file"):
            add(store)


def test_a_transaction_that_another_outlasts_finds_its_connection_again(postgres_url, opened):
    database = opened(postgres_url).database

    def backend(session):
        return session.value("SELECT pg_backend_pid()")

    with ExitStack() as outlasting, database.session("seek") as first:
        usual = backend(first)
        assert backend(outlasting.enter_context(database.session("seek"))) != usual
    with database.session("seek") as later:
        assert backend(later) == usual
