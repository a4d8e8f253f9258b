import os
import pwd
import sqlite3
import subprocess
import sys
import tempfile
import textwrap
from contextlib import closing

import pytest

from mulligan import StoreError, StoreUnavailable
from tests.stores.operations import add, completed, counts, ids, job, race, settle, take

PRELUDE = """
import os, resource, signal, sys, threading
from mulligan import StoreError
from mulligan._app.urls import database_at, open_store
from tests.stores.operations import add, race
url = sys.argv[1]
"""


def script(source, url):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(source), url]
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    done = subprocess.run(command, capture_output=True, text=True, cwd=root, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def file(tmp_path):
    with closing(sqlite3.connect(tmp_path / "jobs.db", isolation_level=None)) as connection:
        yield connection


def test_many_threads_in_many_processes_enqueue_into_one_file(sqlite_url, opened):
    source = """
        store = open_store(url, create=True)
        print(*sum(race(12, lambda _: [add(store) for _ in range(10)]), []))
    """
    added = " ".join(race(3, lambda _: script(source, f"{sqlite_url}?deadline=60s"))).split()
    assert sorted(added) == sorted(ids(take(opened(sqlite_url), 999)))
    assert len(added) == 360


def test_a_process_forked_while_other_threads_write_can_enqueue(sqlite_url, opened, file):
    source = """
        store, done = open_store(url, create=True), threading.Event()
        def write():
            while not done.is_set():
                add(store, "unknown")
        writers = [threading.Thread(target=write, daemon=True) for _ in range(2)]
        for writer in writers:
            writer.start()
        for _ in range(8):
            if (child := os.fork()) == 0:
                add(store)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        done.set()
        for writer in writers:
            writer.join()
    """
    script(source, sqlite_url)
    assert len(take(opened(sqlite_url))) == 8
    assert file.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_enqueue_gives_up_while_another_writer_holds_the_file(sqlite_url, opened, file):
    opened(sqlite_url).migrate()
    store = opened(f"{sqlite_url}?deadline=200ms")
    file.execute("BEGIN IMMEDIATE")

    def refused(number):
        with pytest.raises(StoreUnavailable, match="stayed locked by another writer"):
            store.writer.add([job()] * (1 + number % 2))

    race(12, refused)
    assert (counts(store), take(store, follows_hint=False)) == ({}, [])
    file.execute("ROLLBACK")
    add(store)
    assert counts(store) == {"queued": 1}


def test_a_worker_that_no_longer_attends_is_known_dead_without_a_lease(sqlite_url, opened):
    source = """
        from mulligan._contracts.workers import WorkerInfo
        from tests.stores.operations import take
        store = open_store(url, create=True)
        with store.workers.listen("w", lambda: None):
            store.workers.heartbeat("w", WorkerInfo(host="here", pid=1, tasks=("a",), lease=3600))
            add(store), take(store)
            assert [lease.known_dead for lease in store.workers.leases()] == [False]
            os._exit(0)
    """
    script(source, sqlite_url)
    assert [(lease.worker, lease.known_dead) for lease in opened(sqlite_url).workers.leases()] == [("w", True)]


@pytest.mark.parametrize("create", [True, False])
def test_a_file_that_is_no_database_is_left_untouched(sqlite_url, opened, tmp_path, create):
    (tmp_path / "jobs.db").write_text("name,email\n" * 99)
    with pytest.raises(StoreError, match="is not a SQLite database"):
        opened(sqlite_url, create)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["name,email\n" * 99]


@pytest.mark.parametrize(("path", "message"), [("missing/jobs.db", "missing does not exist"), ("", "is a folder")])
def test_a_wrong_path_is_explained(opened, tmp_path, path, message):
    with pytest.raises(StoreError, match=message):
        opened(f"sqlite:///{tmp_path}/{path}")


@pytest.mark.parametrize("exists", [False, True])
def test_a_read_only_folder_is_explained(opened, exists):
    # Only its owner can enter pytest's tmp_path.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        url = f"sqlite:///{folder}/jobs.db"
        if exists:
            opened(url).close()
        os.chmod(folder, 0o555)
        source = f"""
            database_at(url)
            if os.geteuid() == 0:
                os.setuid({pwd.getpwnam("nobody").pw_uid})
            try:
                add(open_store(url, create=True))
            except StoreError as error:
                print(error)
        """
        assert "is read-only for this user" in script(source, url)


def test_a_full_disk_is_explained_and_loses_no_accepted_job(sqlite_url, opened):
    source = """
        store = open_store(url, create=True)
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, before[1]))
        try:
            for _ in range(100):
                print(add(store, payload=bytes(100_000)))
        except StoreError as error:
            assert "disk" in str(error) and "full" in str(error), error
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        print(add(store))
    """
    accepted = script(source, sqlite_url).split()
    assert 1 < len(accepted) < 100
    assert ids(take(opened(sqlite_url))) == accepted


def test_an_idle_worker_checkpoints_before_an_enqueue_has_to(sqlite_url, opened, tmp_path):
    producer, worker = opened(sqlite_url), opened(sqlite_url)
    for _ in range(150):
        add(producer)
        settle(worker, take(worker), completed())
        assert take(worker) == take(worker) == []
    assert (tmp_path / "jobs.db-wal").stat().st_size < 1_000 * 4_096
