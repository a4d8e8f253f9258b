"""The work of a claim and a settle, counted by the database itself, before and after its tables grow."""

import sqlite3
from contextlib import closing, contextmanager, nullcontext

import psycopg
import pytest

from mulligan._contracts.queue import ProgressUpdate, released
from mulligan._stores.postgres.connection import Connection
from tests.stores.operations import add, alike, completed, died, job, retried, settle, take

BALLAST = 1_500
READS = """SELECT CAST(sum(pg_stat_get_xact_tuples_returned(oid)) AS bigint) FROM pg_class
           WHERE relnamespace = CAST('mulligan' AS regnamespace)"""


@pytest.fixture
def spent(url, monkeypatch):
    """A list that gains SQLite's VM steps, or the table rows and index entries that PostgreSQL reads."""
    work = []
    connect, rows = sqlite3.connect, Connection.rows

    def counting_connect(*args, **options):
        connection = connect(*args, **options)
        connection.set_progress_handler(lambda: work.append(10), 10)
        return connection

    def counting(run):
        def counted(connection, sql, params=None):
            if not work:
                return run(connection, sql, params)
            # The server keeps the counts for a transaction, so a statement that runs alone is given one.
            with connection.transaction() if connection.info.transaction_status == 0 else nullcontext():
                before = rows(connection, READS)[0][0]
                found = run(connection, sql, params)
                work.append(rows(connection, READS)[0][0] - before)
            return found

        return counted

    monkeypatch.setattr(sqlite3, "connect", counting_connect)
    monkeypatch.setattr(Connection, "rows", counting(rows))
    monkeypatch.setattr(Connection, "prepared_rows", counting(Connection.prepared_rows))
    return work


@contextmanager
def direct(url):
    sqlite = url.startswith("sqlite")
    with closing(sqlite3.connect(url[10:]) if sqlite else psycopg.connect(url, autocommit=True)) as connection:
        yield connection


def cost_of_a_round(store, clock, spent):
    store.writer.add([job("ab"[n % 2], key=f"{clock.now}-{n}", priority=1) for n in range(7)])
    add(store, delay=1, priority=1)
    clock.now += 1
    spent[:] = [0]
    claims = take(store, 8)
    assert len(claims) == 8
    store.queue.save_progress([ProgressUpdate(claim.id, claim.token, b"1") for claim in claims])
    store.queue.claims_of("w")
    store.queue.settle([*zip(claims, [completed(), died(), retried(1e6)] * 2, strict=False), released(claims[6])], 0.0)
    settle(store, claims[7:] + take(store, 1), completed())
    store.workers.take_expired("w")
    store.workers.prune(1e6)
    cost = sum(spent)
    spent.clear()
    return cost


def grow(store):
    for outcome in (completed(), died(), retried(1e6)):
        store.writer.add([job(key=f"{id(outcome)}-{n}", key_ttl=1e6) for n in range(BALLAST)])
        settle(store, take(store, BALLAST, "another"), outcome)
    store.controls.set_paused("queue", "held", True)
    for waiting in (job(delay=1e6, expires_in=2e6), job(queue="held", priority=9), job("unknown", priority=9), job()):
        store.writer.add([waiting] * BALLAST)


def check_that_cost_stays_flat(spent, store, clock, url, statistics):
    def analyze(when):
        if statistics == when:
            with direct(url) as connection:
                connection.execute("ANALYZE" if url.startswith("sqlite") else "VACUUM ANALYZE")
            store.close()

    if not url.startswith("sqlite"):
        with direct(url) as connection:
            for (table,) in connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'mulligan'"):
                connection.execute(f"ALTER TABLE mulligan.{table} SET (autovacuum_enabled = off)")
    analyze("of an empty store")
    small = cost_of_a_round(store, clock, spent)
    analyze("of a small store")
    grow(store)
    analyze("fresh")
    # PostgreSQL's first few reads step over the index entries of rows that have just been changed.
    large = min(cost_of_a_round(store, clock, spent) for _ in range(5))
    print(f"cost {small} -> {large}")
    assert large > 0
    assert large < 2 * small + BALLAST / 5, "the cost grew with the tables"


@pytest.mark.parametrize("statistics", ["none", "of an empty store", "of a small store", "fresh"])
def test_a_claim_and_a_settle_cost_no_more_among_many_other_jobs(spent, store, clock, url, statistics):
    check_that_cost_stays_flat(spent, store, clock, url, statistics)


def test_a_worker_that_has_been_idle_claims_from_a_sudden_backlog_without_reading_it_all(spent, store):
    for _ in range(10):
        add(store)
        settle(store, take(store), completed())
    store.writer.add(alike(BALLAST))
    spent[:] = [0]
    assert len(take(store, 2)) == 2
    assert 0 < sum(spent) < BALLAST


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_the_check_fails_without_the_index_that_claims_use(spent, store, clock, url):
    with direct(url) as connection:
        connection.execute("DROP INDEX mulligan.mulligan_jobs_queued")
    with pytest.raises(AssertionError, match="the cost grew with the tables"):
        check_that_cost_stays_flat(spent, store, clock, url, "fresh")


def test_counting_the_jobs_that_dead_letters_block_reads_no_other_letters(spent, store):
    store.writer.add([job(order_key="k")] * 3 + [job()] * BALLAST)
    settle(store, take(store, 2 * BALLAST), died())
    spent[:] = [0]
    assert list(store.queries.blocked_by_cause().values()) == [2]
    assert sum(spent) < BALLAST
