"""Enqueueing on the application's own connection."""

import asyncio
import inspect
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, closing, suppress

import aiosqlite
import asyncpg
import psycopg
import psycopg2
import pytest
import sqlalchemy
import wrapt
from sqlalchemy import orm
from sqlalchemy.ext import asyncio as aio

from mulligan import App, ConfigurationError
from mulligan._app.urls import open_store
from tests.stores.operations import add, completed, counts, ids, job, settle, take
from tests.support.postgres import Postgres
from tests.support.waiting import until

KINDS = ["Connection", "Session", "scoped_session", "AsyncConnection", "AsyncSession", "async_scoped_session"]
ALL = [(database, kind) for database in ("sqlite", "postgres") for kind in ["driver", "odd driver", *KINDS]]
ALL += [(database, kind) for database in ("sqlite", "postgres") for kind in ["async driver", "traced driver"]]
ALL += [("postgres", "psycopg2"), ("postgres", "asyncpg Session"), ("sqlite", "bound Session")]
ALL += [("sqlite", "bound AsyncSession")]
ORDERS = sqlalchemy.Table("orders", sqlalchemy.MetaData())


async def done(value):
    return await value if inspect.isawaitable(value) else value


async def connect(stack, url, kind, autocommit=False):
    sqlite = url.startswith("sqlite")
    if kind == "psycopg2":
        made = psycopg2.connect(url)
        made.autocommit = autocommit
    elif kind == "async driver" and sqlite:
        made = await aiosqlite.connect(url.removeprefix("sqlite:///"), isolation_level=None if autocommit else "")
        made.row_factory = lambda *_: object()
    elif kind == "async driver":
        made = await psycopg.AsyncConnection.connect(url, autocommit=autocommit, row_factory=psycopg.rows.scalar_row)
    elif "driver" in kind and sqlite:
        made = sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None if autocommit else "")
        if kind == "odd driver":
            made.row_factory, made.text_factory = lambda *_: object(), bytes
    elif "driver" in kind:
        odd = {"row_factory": psycopg.rows.scalar_row, "cursor_factory": psycopg.RawCursor}
        made = psycopg.connect(url, autocommit=autocommit, **(odd if kind == "odd driver" else {}))
    else:
        is_async = "sync" in kind
        url = url.replace(":", ("+aiosqlite:" if is_async else ":") if sqlite else "+psycopg:", 1)
        url = url.replace("+psycopg:", "+asyncpg:") if "asyncpg" in kind else url
        options = {"isolation_level": "AUTOCOMMIT"} if autocommit else {}
        engine = (aio.create_async_engine if is_async else sqlalchemy.create_engine)(url, **options)
        stack.push_async_callback(lambda: done(engine.dispose()))
        made = await done(
            {
                "Session": lambda: orm.Session(engine),
                "bound Session": lambda: orm.Session(binds={ORDERS: engine}),
                "bound AsyncSession": lambda: aio.AsyncSession(binds={ORDERS: engine}),
                "asyncpg Session": lambda: aio.AsyncSession(engine),
                "scoped_session": lambda: orm.scoped_session(orm.sessionmaker(engine)),
                "AsyncSession": lambda: aio.AsyncSession(engine),
                "async_scoped_session": lambda: aio.async_scoped_session(aio.async_sessionmaker(engine), int),
            }.get(kind, engine.connect)()
        )
    stack.push_async_callback(lambda: done(made.close()))
    return wrapt.ObjectProxy(made) if kind == "traced driver" else made


@pytest.fixture
def place(request, database):
    return request.getfixturevalue(f"{database}_url")


def application(url):
    app = App(url)

    @app.task(name="a")
    def task(n: int = 0) -> None: ...

    return app, task


def run(scenario):
    async def main():
        async with AsyncExitStack() as stack:
            await scenario(stack)

    asyncio.run(main())


@pytest.mark.parametrize(("database", "kind"), ALL)
def test_jobs_exist_only_once_their_transaction_commits(place, kind, opened):
    app, task = application(place)
    store = opened(place)

    async def scenario(stack):
        stack.callback(app.close)
        connection = await connect(stack, place, kind)
        joined = task.using(connection=connection)
        keyed = joined.using(key="x", expires="1h", reference="50% :now")
        calls = [joined.prepare(1), keyed.prepare(2), keyed.prepare(3), joined.using(delay="1h").prepare(4)]
        for end in (connection.rollback, connection.commit):
            jobs = await app.aenqueue_many(calls) if "sync" in kind else app.enqueue_many(calls)
            assert jobs[1] == jobs[2] == await keyed.aenqueue(5)
            assert (counts(store), take(store, follows_hint=False)) == ({}, [])
            await done(end())
        assert counts(store) == {"queued": 2, "scheduled": 1}
        assert ids(take(store)) == [jobs[0].id, jobs[1].id]
        assert (jobs[1].info().reference, task.using(key="x").enqueue()) == ("50% :now", jobs[1])

        automatic = await connect(stack, place, kind, autocommit=True)
        at_once = await task.using(connection=automatic).aenqueue()
        assert ids(take(store)) == [at_once.id]

        await check_that_single_jobs_keep_their_options(joined, connection, store)

    run(scenario)


async def check_that_single_jobs_keep_their_options(plain, connection, store):
    """A single job has an insert of its own, and from a connection's second one on, another."""
    later = plain.using(delay="1h", expires="2h", priority=-1, reference="007", tenant="50% :now")
    before = counts(store)
    jobs = [await enqueuer.aenqueue() for enqueuer in (later, plain, later, plain)]
    assert counts(store) == before
    await done(connection.commit())
    records = [store.queries.job(one.id) for one in jobs]
    stored = [(record.state, record.priority, record.reference, record.tenant) for record in records]
    assert stored == [("scheduled", -1, "007", "50% :now"), ("queued", 0, None, None)] * 2


@pytest.mark.parametrize("kind", ["driver", "Session", "AsyncSession"])
@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_first_use_inside_a_transaction_that_holds_the_write_lock(sqlite_url, opened, tmp_path, kind, journal):
    with closing(sqlite3.connect(tmp_path / "jobs.db")) as setup:
        setup.executescript(f"PRAGMA journal_mode = {journal}; CREATE TABLE orders (n)")
    app, task = application(sqlite_url)

    async def scenario(stack):
        stack.callback(app.close)
        connection = await connect(stack, sqlite_url, kind)
        for end in (connection.rollback, connection.commit, connection.commit):
            await done(
                connection.execute((str if kind == "driver" else sqlalchemy.text)("INSERT INTO orders VALUES (1)"))
            )
            await task.using(connection=connection).aenqueue()
            await done(end())

    run(scenario)
    store = opened(sqlite_url, create=False)
    assert len(take(store)) == 2
    assert "error" not in [finding.level for finding in store.check()]


@pytest.mark.parametrize("begin", ["BEGIN EXCLUSIVE", "PRAGMA journal_mode = wal; BEGIN; SELECT * FROM sqlite_master"])
def test_first_use_inside_a_transaction_on_a_new_file(sqlite_url, opened, tmp_path, begin):
    with closing(sqlite3.connect(tmp_path / "jobs.db")) as connection:
        connection.executescript(begin)
        store = opened(sqlite_url)
        added = store.writer.add([job()], connection)
        connection.commit()
    assert ids(take(store)) == added


@pytest.mark.parametrize("kind", ["driver", "AsyncSession"])
@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_connection_to_another_store_is_refused(request, place, database, kind, opened):
    other = f"{place}2" if database == "sqlite" else request.getfixturevalue("postgres").new_database()
    ours, theirs = opened(place), opened(other)

    async def scenario(stack):
        connection = await connect(stack, other, kind)
        with pytest.raises(ConfigurationError, match="only in its own database"):
            await ours.writer.add_async([job()], connection)
        await done(connection.commit())

    run(scenario)
    assert counts(ours) == counts(theirs) == {}


def test_servers_are_told_apart_but_a_restarted_one_is_still_the_same(postgres):
    with Postgres() as server, closing(open_store(server.url(), create=True)) as store:
        with psycopg.connect(postgres.url()) as stranger, pytest.raises(ConfigurationError, match="another server"):
            store.writer.add([job()], stranger)
        server.stop()
        server.start()
        with psycopg.connect(server.url()) as connection:
            store.writer.add([job()], connection)
        assert counts(store) == {"queued": 1}


def test_what_is_no_usable_connection_is_explained(store, url):
    with closing(sqlite3.connect(":memory:")) as memory, pytest.raises(ConfigurationError, match="its own database"):
        store.writer.add([job()], memory)
    for thing in (url, sqlalchemy.create_engine("sqlite://"), aio.create_async_engine("sqlite+aiosqlite://")):
        with pytest.raises(ConfigurationError, match="cannot use a"):
            asyncio.run(store.writer.add_async([job()], thing))
    with pytest.raises(ConfigurationError, match="aenqueue"):
        store.writer.add([job()], aio.AsyncSession())


def test_a_two_phase_commit_can_carry_a_job(postgres_url, opened):
    store = opened(postgres_url)
    with psycopg.connect(postgres_url) as connection:
        connection.tpc_begin("order")
        added = store.writer.add([job()], connection)
        connection.tpc_prepare()
        connection.tpc_commit()
    assert ids(take(store)) == added


def test_an_open_transaction_that_met_the_key_of_a_running_job_does_not_hold_up_its_end(postgres_url, opened):
    store = opened(postgres_url)
    first = add(store, key="x")
    running = take(store)
    with psycopg.connect(postgres_url) as connection:
        assert store.writer.add([job(key="x")], connection) == [first]
        assert settle(store, running, completed()) == []
        assert counts(store) == {"completed": 1}


@pytest.mark.parametrize("end", ["commit", "rollback"])
def test_the_second_transaction_with_one_key_waits_for_the_first(postgres_url, opened, end):
    store = opened(postgres_url)
    with (
        ThreadPoolExecutor(1) as thread,
        psycopg.connect(postgres_url) as second,
        psycopg.connect(postgres_url) as first,
    ):
        of_first = store.writer.add([job(key="x")], first)
        waiting = thread.submit(store.writer.add, [job(key="x")], second)
        until(lambda: first.execute("SELECT pg_blocking_pids(%s)", [second.info.backend_pid]).fetchone()[0])
        getattr(first, end)()
        of_second = waiting.result()
        assert (of_second == of_first) == (end == "commit")
        assert take(store) == []
    assert ids(take(store)) == of_second


def test_a_snapshot_from_before_a_key_was_taken_gets_a_serialization_failure(postgres_url, opened):
    store = opened(postgres_url)
    with closing(psycopg.connect(postgres_url)) as connection:
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        connection.execute("SELECT 1")
        add(store, key="x")
        with pytest.raises(psycopg.errors.SerializationFailure):
            store.writer.add([job(key="x")], connection)


def test_psycopg2_in_autocommit_follows_its_with_block(postgres_url, opened):
    store = opened(postgres_url)
    with closing(psycopg2.connect(postgres_url)) as connection:
        connection.autocommit = True
        with suppress(KeyError), connection:
            store.writer.add([job()], connection)
            raise KeyError
        with connection:
            added = store.writer.add([job()], connection)
    assert ids(take(store)) == added


def test_a_job_follows_the_transactions_of_asyncpg(postgres_url, opened):
    store = opened(postgres_url)

    async def scenario(stack):
        pool = await stack.enter_async_context(asyncpg.create_pool(postgres_url, min_size=1))
        with pytest.raises(ConfigurationError, match="not a pool"):
            await store.writer.add_async([job()], pool)
        connection = await stack.enter_async_context(pool.acquire())
        jobs = [job(), job(key="x", expires_in=60, reference=":now"), job(key="x")]
        with suppress(KeyError):
            async with connection.transaction():
                await store.writer.add_async(jobs, connection)
                raise KeyError
        async with connection.transaction():
            added = await store.writer.add_async(jobs, connection)
            assert counts(store) == {}
            added[2:] = await store.writer.add_async([job(expires_in=60)], connection)
        at_once = await store.writer.add_async([job()], connection)
        assert ids(take(store)) == added + at_once

    run(scenario)


def test_a_session_with_two_binds_is_told_what_to_pass(sqlite_url, opened):
    store = opened(sqlite_url)
    ours, other = sqlalchemy.create_engine(sqlite_url), sqlalchemy.create_engine("sqlite://")
    with orm.Session(binds={ORDERS: ours, sqlalchemy.Table("other", ORDERS.metadata): other}) as session:
        with pytest.raises(ConfigurationError, match="bind_arguments"):
            store.writer.add([job()], session)
        added = store.writer.add([job()], session.connection(bind_arguments={"clause": ORDERS}))
        session.commit()
    ours.dispose()
    assert ids(take(store)) == added


DJANGO = """
import asyncio, contextlib, sys, urllib.parse
from asgiref.sync import async_to_sync
import django.conf, mulligan
from django.db import connection, transaction

url = urllib.parse.urlsplit(sys.argv[1])
engine = "sqlite3" if url.scheme == "sqlite" else "postgresql"
database = {"ENGINE": f"django.db.backends.{engine}", "NAME": url.path[1:]}
database |= {"HOST": url.hostname, "PORT": url.port, "USER": "postgres"}
django.conf.settings.configure(DATABASES={"default": database})
app = mulligan.App(sys.argv[1])

@app.task(name="a")
def task(n: int) -> None: ...

joined = task.using(connection=connection)
connection.cursor().execute("CREATE TABLE orders (n integer)")
with contextlib.suppress(KeyError), transaction.atomic():
    connection.cursor().execute("INSERT INTO orders VALUES (1)")
    joined.enqueue(1)
    raise KeyError
with transaction.atomic():
    jobs = app.enqueue_many([joined.using(key="x").prepare(n) for n in (2, 3)])
    with contextlib.suppress(KeyError), transaction.atomic():
        joined.enqueue(4)
        raise KeyError
with contextlib.suppress(KeyError), transaction.atomic():
    async_to_sync(joined.aenqueue)(6)
    raise KeyError
with transaction.atomic():
    from_async = async_to_sync(joined.aenqueue)(7)
print(jobs[1].id, from_async.id, joined.enqueue(5).id, asyncio.run(joined.aenqueue(8)).id)
"""


def test_a_job_follows_the_atomic_blocks_of_django(url, opened):
    ended = subprocess.run([sys.executable, "-c", DJANGO, url], capture_output=True, text=True, timeout=120)
    assert ended.returncode == 0, ended.stderr
    assert ids(take(opened(url, create=False))) == ended.stdout.split()
