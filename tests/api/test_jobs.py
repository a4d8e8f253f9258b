import asyncio
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from mulligan import (
    ConfigurationError,
    Fail,
    InvalidPayload,
    JobFailed,
    MulliganError,
    NotFound,
    Snooze,
    current_job,
    on,
)


@pytest.fixture
def ran():
    return []


@pytest.fixture
def note(app, t, ran):
    @app.task
    def note(text: str = "") -> str:
        ran.append(text)
        return text

    return note


def test_a_job_goes_from_queued_to_completed(app, t, note):
    job = note.using(queue="mail", reference="order-1").enqueue("a")
    info = job.info()
    assert (info.state, info.queue, info.reference, info.created_at) == ("queued", "mail", "order-1", t.now)
    assert info.task == f"{__name__}.note"
    with pytest.raises(TimeoutError, match="still queued"):
        job.result(timeout=0)
    t.drain()
    assert (app.job(job.id).result(), job.info().state, job.cancel()) == ("a", "completed", False)


def test_an_unknown_id_is_not_found(app, t):
    with pytest.raises(NotFound):
        app.job("nonsense").info()


def test_a_delayed_job_runs_at_its_time_and_not_before(t, note):
    due = t.now + timedelta(minutes=10)
    jobs = [note.using(delay="10m").enqueue(), note.using(run_after=due).enqueue()]
    t.advance("9m59s")
    assert [job.info().state for job in jobs] == ["scheduled"] * 2
    t.advance("1h")
    assert [job.info().started_at for job in jobs] == [due] * 2


def test_higher_priority_runs_first_across_queues_then_the_oldest(t, note, ran):
    for text, priority, queue in [("d", -1, "x"), ("b", 0, "y"), ("c", 0, "x"), ("a", 9, "y")]:
        note.using(priority=priority, queue=queue).enqueue(text)
    t.drain()
    assert ran == list("abcd")


@pytest.mark.parametrize("queues", [["a"], ["a", "a"], ["a", "b"]], ids=["one", "equal", "different"])
def test_each_job_of_a_large_enqueue_many_keeps_its_arguments_and_options(app, t, note, queues):
    enqueuers = [note.using(queue=queue) for queue in queues]
    jobs = app.enqueue_many(enqueuers[n % len(queues)].prepare(f"text{n}") for n in range(5_002))
    assert len(set(jobs)) == 5_002
    for n in (0, 1, 4_999, 5_000, 5_001):
        info = jobs[n].info()
        assert (info.queue, list(info.args)) == (queues[n % len(queues)], [f"text{n}"])


def test_enqueue_many_is_all_or_none(app, t, note, ran):
    with pytest.raises(InvalidPayload):
        app.enqueue_many(note.prepare(text) for text in ["lost", 1])
    jobs = app.enqueue_many(note.prepare(text) for text in "ab")
    t.drain()
    assert ran == [job.result() for job in jobs] == ["a", "b"]


@pytest.mark.parametrize(
    "options",
    [
        {"run_after": datetime.fromisoformat("2030-01-01")},
        {"run_after": datetime.max.replace(tzinfo=UTC)},
        {"delay": "soon"},
        {"dealy": 1},
        {"key_ttl": 1},
        {"key": ""},
        {"queue": "\0"},
        {"priority": "high"},
        {"expires": 0},
    ],
)
def test_a_wrong_job_option_is_refused_by_name(note, options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        note.using(**options)


@pytest.mark.parametrize(
    "options",
    [
        {"timeout": 0},
        {"retry": 3},
        {"retries": 3},
        {"cron": "often"},
        {"cron": "0 0 30 2 *"},
        {"timezone": "UTC"},
        {"timezone": "Mars/Base", "cron": "@daily"},
        {"timezone": 2, "cron": "@daily"},
    ],
)
def test_a_wrong_task_option_is_refused_by_name(app, options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        app.task(lambda: None, **options)


def test_a_cancelled_job_never_runs(t, note, ran):
    job = note.using(delay=5).enqueue()
    assert job.cancel()
    t.drain()
    with pytest.raises(JobFailed, match="cancelled"):
        job.result()
    assert ran == []


def test_a_running_job_sees_that_it_was_cancelled(app, t, ran):
    @app.task
    def task():
        app.job(current_job().id).cancel()
        current_job().progress(1)
        ran.append(current_job().cancelled)

    job = task.enqueue()
    t.drain()
    assert (ran, job.info().state) == ([True], "cancelled")


def test_a_job_too_old_to_start_dies_and_says_so(t, note, ran):
    late = note.using(delay="10m", expires=t.now + timedelta(minutes=5)).enqueue("late")
    note.using(delay="1m", expires="5m").enqueue("timely")
    t.drain()
    assert (ran, late.info().state, late.info().attempts) == (["timely"], "dead", ())
    assert "expired" in late.info().error


def test_expiry_also_ends_retries(app, t):
    job = app.task(lambda: 1 / 0, retry=on().retry("2m", retries=9)).using(expires="5m").enqueue()
    t.drain()
    assert (len(job.info().attempts), job.info().error.split(":")[0]) == (3, "JobExpired")


def test_a_key_is_held_while_its_job_lives_and_for_its_ttl(app, t, note, ran):
    unique = note.using(key="k", key_ttl="1h")
    first = unique.enqueue("a")
    assert app.enqueue_many([unique.prepare("b")] * 2) == [first, first]
    assert app.task(lambda: None).using(key="k").enqueue() != first
    t.advance("59m")
    assert unique.enqueue("c") == first
    t.advance("1m")
    assert unique.enqueue("d") != first
    t.drain()
    assert ran == ["a", "d"]


def test_death_and_cancellation_free_a_key(app, t):
    task = app.task(lambda: 1 / 0, retry=on().fail()).using(key="k")
    dead = task.enqueue()
    t.drain()
    cancelled = task.enqueue()
    cancelled.cancel()
    assert len({dead, cancelled, task.enqueue()}) == 3


def test_a_retry_resumes_from_the_checkpoint(app, t, ran):
    @app.task(retry=on().retry("1m"))
    def task():
        job = current_job()
        for step in range(job.last_checkpoint or 0, 4):
            assert (step, job.attempt) != (2, 1)
            ran.append(step)
            job.checkpoint(step + 1)
            job.progress(step + 1, 4)

    job = task.enqueue()
    t.advance(1)
    assert (job.info().state, job.info().progress.done, job.info().progress.total) == ("retrying", 2, 4)
    t.drain()
    assert ran == [0, 1, 2, 3]


def test_current_job_works_in_a_plain_call_but_not_outside_a_task(app):
    assert app.task(lambda: current_job().attempt)() == 1
    with pytest.raises(MulliganError, match="inside a task"):
        current_job()


def test_async_variants_and_drain_work_inside_a_running_loop(app):
    @app.task
    async def double(n: int) -> int:
        await asyncio.sleep(0)
        return n * 2

    @app.task(retry=on().fail())
    def with_own_loop() -> int:
        return asyncio.run(double(4))

    async def main():
        with app.testing() as t:
            jobs = [await double.aenqueue(1), *await app.aenqueue_many([double.prepare(2), with_own_loop.prepare()])]
            dropped = await double.aenqueue(9)
            assert await dropped.acancel()
            t.drain()
            return [await job.aresult("5s") for job in jobs], (await dropped.ainfo()).state

    assert asyncio.run(main()) == ([2, 4, 8], "cancelled")


def test_an_async_timeout_is_retried_as_a_timeout_error(app, t):
    @app.task(timeout="10ms", retry=[on(TimeoutError).retry(1), on().fail()])
    async def stuck():
        await asyncio.Event().wait()

    job = stuck.enqueue()
    t.drain()
    assert [attempt.outcome for attempt in job.info().attempts] == ["timed_out"] * 2
    assert "in stuck" in job.info().attempts[0].traceback


def test_drain_gives_up_on_a_job_that_never_ends(app, t, monkeypatch):
    monkeypatch.setattr("mulligan._testing.driver._MAX_ATTEMPTS", 60)

    @app.task
    def task():
        raise Snooze(1)

    task.enqueue()
    with pytest.raises(MulliganError, match="may never end"):
        t.drain()


def test_ctrl_c_stops_a_drain(suffer):
    with pytest.raises(KeyboardInterrupt):
        suffer(KeyboardInterrupt())


def test_fail_gives_its_reason(suffer):
    assert suffer(Fail("no such user")).error == "Fail: no such user"


def test_code_that_enqueues_in_a_transaction_can_be_tested(t, note, ran):
    with closing(sqlite3.connect(":memory:")) as connection:
        note.using(connection=connection).enqueue("a")
    t.drain()
    assert ran == ["a"]
