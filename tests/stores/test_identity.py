"""A process keeps to the store that its URL named at the start."""

import os
import re
import shutil
import sqlite3
import urllib.error
import urllib.request
from contextlib import ExitStack, closing
from functools import partial

import psycopg
import pytest
from starlette.testclient import TestClient

from mulligan import App, StoreUnavailable
from mulligan.console import console_app
from tests.stores.operations import counts
from tests.support.waiting import until

REPLACED = "deleted or replaced.*restart"


@pytest.fixture
def declare():
    """Makes an application with one task, and closes it after the test."""
    with ExitStack() as stack:

        def make(url=None):
            app = stack.enter_context(closing(App(url)))
            return app, app.task(lambda: None, name="a")

        yield make


@pytest.mark.parametrize(
    ("url", "variable"), [(None, None), ("sqlite:///mulligan.db?deadline=9s", None), (None, "sqlite:///mulligan.db")]
)
def test_a_relative_url_starts_where_the_app_was_made(declare, tmp_path, monkeypatch, url, variable):
    home, elsewhere = tmp_path / "what?", tmp_path / "elsewhere"
    home.mkdir(), elsewhere.mkdir()
    monkeypatch.chdir(home)
    if variable:
        monkeypatch.setenv("MULLIGAN_URL", variable)
    _, task = declare(url)
    monkeypatch.chdir(elsewhere)
    task.enqueue()
    assert list(tmp_path.rglob("*.db")) == [home / "mulligan.db"]


def test_the_variable_may_come_late_but_not_change(declare, tmp_path, monkeypatch, opened):
    _, before = declare()
    monkeypatch.setenv("MULLIGAN_URL", f"sqlite:///{tmp_path}/first.db")
    _, after = declare()
    before.enqueue()
    monkeypatch.setenv("MULLIGAN_URL", f"sqlite:///{tmp_path}/second.db")
    before.enqueue(), after.enqueue()
    assert counts(opened(f"sqlite:///{tmp_path}/first.db")) == {"queued": 3}


def delete(url, *, database=False):
    if url.startswith("sqlite"):
        for suffix in ("", "-wal", "-shm"):
            if os.path.exists(path := url.removeprefix("sqlite:///") + suffix):
                os.remove(path)
    elif database:
        server, _, name = url.rpartition("/")
        with psycopg.connect(f"{server}/postgres", autocommit=True) as admin:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
            admin.execute(f"CREATE DATABASE {name}")
    else:
        with psycopg.connect(url, autocommit=True) as admin:
            admin.execute("DROP SCHEMA mulligan CASCADE")


@pytest.mark.parametrize("how", ["in use", "idle", "whole database"])
@pytest.mark.parametrize("recreated", [False, True])
def test_a_store_that_is_gone_takes_no_job(declare, url, opened, how, recreated):
    app, task = declare(url)
    task.enqueue()
    if how == "idle":
        app.close()
    delete(url, database=how == "whole database")
    if recreated:
        new = opened(url)
        new.migrate()
    enqueue_two = partial(app.enqueue_many, [task.prepare()] * 2)
    for use in (task.enqueue, enqueue_two, task.using(key="k").enqueue, app.job("1").cancel, app.admin.status):
        with pytest.raises(StoreUnavailable, match=REPLACED):
            use()
    with TestClient(console_app(app, authenticate=lambda _: None)) as console:
        assert console.get("/healthz").status_code == 503
    if recreated:
        assert counts(new) == {}
    elif url.startswith("sqlite"):
        assert not os.path.exists(url.removeprefix("sqlite:///"))


def test_a_callers_connection_to_the_replacement_is_refused(declare, url, opened):
    _, task = declare(url)
    task.enqueue()
    delete(url)
    opened(url).migrate()
    connection = sqlite3.connect(url.removeprefix("sqlite:///")) if url.startswith("sqlite") else psycopg.connect(url)
    with closing(connection), pytest.raises(StoreUnavailable, match=REPLACED):
        task.using(connection=connection).enqueue()


@pytest.mark.parametrize("recreated", [False, True])
def test_a_callers_connection_that_has_enqueued_before_notices_that_the_store_is_gone(
    declare, postgres_url, opened, recreated
):
    _, task = declare(postgres_url)
    with psycopg.connect(postgres_url) as connection:
        task.using(connection=connection).enqueue()
        connection.commit()
        delete(postgres_url)
        if recreated:
            opened(postgres_url).migrate()
        with pytest.raises(StoreUnavailable if recreated else psycopg.errors.UndefinedTable):
            task.using(connection=connection).enqueue()
    if recreated:
        assert counts(opened(postgres_url)) == {}


def test_a_copy_moved_over_the_file_is_noticed(declare, sqlite_url, tmp_path):
    _, task = declare(sqlite_url)
    task.enqueue()
    os.replace(shutil.copy(tmp_path / "jobs.db", tmp_path / "backup"), tmp_path / "jobs.db")
    with pytest.raises(StoreUnavailable, match=REPLACED):
        task.enqueue()


def test_a_rebuilt_table_is_still_the_same_store(declare, postgres_url):
    _, task = declare(postgres_url)
    task.enqueue()
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute("ALTER TABLE mulligan.jobs RENAME TO old_jobs")
        admin.execute("CREATE TABLE mulligan.jobs (LIKE mulligan.old_jobs INCLUDING ALL)")
    assert task.enqueue().info().state == "queued"


WANDERING = """
    import os
    from mulligan import App

    app = App()
    os.chdir(os.path.join(os.path.dirname(__file__), "elsewhere"))

    @app.task
    def second() -> str:
        return "ran"

    @app.task(isolated=True)
    def first() -> str:
        return second.enqueue().id
"""


def test_a_worker_and_its_children_keep_to_one_store_and_say_when_it_is_gone(sqlite_project, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "elsewhere").mkdir()
    link = tmp_path / "current.db"
    link.symlink_to("jobs.db")
    tasks = sqlite_project.write(WANDERING)
    worker = sqlite_project.worker(
        "--metrics-port", "0", "--max-jobs", "1", env={"MULLIGAN_URL": "sqlite:///current.db"}
    )
    worker.wait_for("started on")
    link.unlink()
    link.symlink_to("other.db")
    assert tasks.app.job(tasks.first.enqueue().result(90)).result(90) == "ran"
    assert sorted(path.name for path in tmp_path.rglob("*.db")) == ["current.db", "jobs.db"]

    delete(sqlite_project.url)
    address = re.search(r"http://127.0.0.1:\d+", worker.output)[0]

    def health_problem():
        try:
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{address}/healthz").close()
        except urllib.error.HTTPError as error:
            with error:
                return error.read().decode()

    until(health_problem)
    assert re.search(REPLACED, health_problem())
