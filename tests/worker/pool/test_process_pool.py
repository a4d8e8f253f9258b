"""The pool as a whole: placing jobs, recycling, autoscaling, restarting and shutting down."""

import pytest

from mulligan import MulliganError
from mulligan._contracts.queue import Outcome
from mulligan._core.dispatch.prefetch import MAX_PREFETCH_BYTES
from mulligan._worker import protocol
from mulligan._worker.pool.autoscaler import GROW_AFTER, SHRINK_AFTER
from mulligan._worker.pool.child_handle import DUMP_WITHIN, QUIT_GRACE, SOLO_IDLE_LIMIT, ChildState
from mulligan._worker.pool.child_health import MAX_TIMEOUTS_IN_A_ROW
from mulligan._worker.pool.load_balancing import distribute
from mulligan._worker.pool.process_pool import restart_delay
from mulligan._worker.pool.recycler import MEMORY_CHECK_INTERVAL
from tests.worker.pool.fakes import COMPLETED, GIVEN_BACK, INTERRUPTED, TICK, FakeWorker, serving_worker

# Placing jobs


@pytest.mark.parametrize(
    ("jobs", "loads", "rooms", "expected"),
    [
        (4, [0, 0], [9, 9], [2, 2]),
        (5, [3, 0], [9, 9], [1, 4]),
        (5, [0, 0], [1, 9], [1, 4]),
        (5, [0, 0], [1, 2], [1, 2]),
        (5, [], [], []),
    ],
)
def test_jobs_level_the_loads_as_far_as_there_is_room(jobs, loads, rooms, expected):
    shares, unplaced = distribute(list(range(jobs)), loads, rooms, concurrency=8)
    assert [len(share) for share in shares] == expected
    assert sorted(job for share in [*shares, unplaced] for job in share) == list(range(jobs))


def test_nothing_is_asked_for_until_a_child_is_ready():
    worker = FakeWorker()
    request = worker.request()
    assert (request.slots, request.isolated, request.suspects) == (0, 0, 0)
    worker.make_ready()
    request = worker.request()
    assert (request.slots, request.isolated, request.suspects) == (2, 1, 1)


def test_an_expired_job_reaches_no_child():
    worker, process = serving_worker()
    assert worker.result(worker.assign(overdue=1)) == (None, "dead")
    assert process.commands == []


@pytest.mark.parametrize("job", [{"task": "isolated"}, {"suspect": True}], ids=["isolated", "suspect"])
def test_a_solo_child_is_started_on_demand_reused_and_retired_when_idle(job):
    worker, shared = serving_worker()
    first = worker.assign(**job)
    worker.advance(1)
    solo = worker.make_ready()
    worker.finish(worker.start(first))
    worker.advance(SOLO_IDLE_LIMIT)
    worker.finish(worker.start(worker.assign(**job)))
    assert (worker.processes, solo.slots, len(solo.rows)) == ([shared, solo], 1, 2)
    worker.advance(SOLO_IDLE_LIMIT)
    assert not solo.told_to_quit
    worker.advance()
    assert solo.told_to_quit
    assert not shared.told_to_quit


def test_suspects_get_as_many_children_as_there_are_processes():
    worker, _ = serving_worker(processes=3)
    assert worker.request().suspects == 3
    worker.assign(suspect=True), worker.assign(suspect=True)
    assert (worker.request().suspects, len(worker.processes)) == (1, 5)


def test_no_suspect_joins_one_that_may_kill_the_whole_worker():
    worker, _ = serving_worker(processes=3)
    first, second = worker.assign(suspect=True, losses=2), worker.assign(suspect=True, losses=2)
    assert (worker.request().suspects, worker.result(second)) == (0, GIVEN_BACK)
    assert first not in worker.outcomes


def test_only_jobs_that_wait_for_a_slot_use_up_the_bytes_to_claim_ahead():
    worker, _ = serving_worker()
    first, _ = (worker.start(worker.assign(payload=bytes(MAX_PREFETCH_BYTES))) for _ in range(2))
    assert worker.request().max_bytes == MAX_PREFETCH_BYTES
    worker.assign(payload=bytes(1000))
    assert worker.request().max_bytes == MAX_PREFETCH_BYTES - 1000
    worker.assign(payload=bytes(MAX_PREFETCH_BYTES))
    worker.finish(first)
    assert (worker.request().max_bytes, worker.request().prefetch) == (1, 0)


@pytest.mark.parametrize(("processes", "most"), [(1, 1_000), (2, 2_000), (3, 2_000)])
def test_no_more_is_claimed_ahead_than_the_children_can_hold(processes, most):
    worker = FakeWorker(processes=processes)
    for process in worker.processes:
        worker.make_ready(process)
    for _ in range(500):
        worker.finish(worker.run())
    assert worker.request().prefetch == most


def test_an_outcome_counts_only_for_the_claim_that_it_names():
    worker, process = serving_worker()
    job = worker.run()
    worker.report(
        process, protocol.Done([(process.rows[job], Outcome("completed"))], [], job_ids=[job], tokens=[job + 1])
    )
    assert worker.outcomes == {}
    assert worker.child_of(process).retired
    worker.finish(job)
    assert worker.result(job) == COMPLETED


# Recycling


def test_a_child_in_which_every_job_times_out_is_replaced():
    worker, process = serving_worker()
    almost = ["timed_out"] * (MAX_TIMEOUTS_IN_A_ROW - 1)
    for kind in [*almost, "completed", *almost]:
        worker.finish(worker.run("coroutine"), kind)
    assert not worker.child_of(process).retired
    worker.finish(worker.run("coroutine"), "timed_out")
    worker.advance()
    assert (process.told_to_quit, len(worker.processes)) == (True, 2)


@pytest.mark.parametrize(("error", "replaced"), [("[Errno 24] Too many open files", True), ("no luck", False)])
def test_a_child_is_replaced_after_an_error_that_later_jobs_would_get_too(error, replaced):
    worker, process = serving_worker()
    worker.finish(worker.run(), "failed", error=error)
    assert worker.child_of(process).retired == replaced


def test_a_child_is_replaced_after_max_jobs_and_its_jobs_keep_their_slots():
    worker, old = serving_worker(max_jobs=3)
    worker.finish(worker.run())
    worker.finish(worker.run())
    assert worker.request().slots == 1
    last = worker.run()
    worker.advance()
    new = worker.make_ready()
    assert new is not old
    assert worker.request().slots == 1
    assert not old.told_to_quit
    worker.finish(last)
    worker.advance()
    assert old.told_to_quit
    assert worker.request().slots == 2


def test_a_child_over_max_memory_is_replaced_only_once_it_has_had_a_job():
    worker, process = serving_worker(max_memory=100)
    process.memory = 101
    worker.advance(1)
    assert not process.told_to_quit
    worker.finish(worker.run())
    worker.advance(MEMORY_CHECK_INTERVAL + TICK)
    assert process.told_to_quit
    assert len(worker.processes) == 2


def test_a_child_in_which_a_stopped_job_left_subprocesses_is_replaced_after_its_other_jobs():
    worker, process = serving_worker()
    stopped, _ = worker.run("coroutine"), worker.run()
    worker.finish(stopped, "timed_out", left_subprocesses=True)
    worker.advance(60)
    assert worker.child_of(process).state is ChildState.RETIRING
    assert len(worker.processes) == 2


# Autoscaling


def test_the_pool_doubles_while_busy_with_a_backlog_and_shrinks_when_idle():
    worker, _ = serving_worker(max_processes=3)
    jobs = [worker.run(), worker.run()]
    worker.advance(GROW_AFTER * 4)
    assert len(worker.processes) == 1

    worker.pool.autoscaler.has_backlog = True
    worker.advance(GROW_AFTER - TICK)
    assert len(worker.processes) == 1
    worker.advance()
    assert len(worker.processes) == 2
    worker.make_ready()
    jobs += [worker.run(), worker.run()]
    worker.advance(GROW_AFTER)
    worker.make_ready()
    jobs += [worker.run(), worker.run()]
    worker.advance(GROW_AFTER * 4)
    assert len(worker.processes) == 3

    for job in jobs[:-1]:
        worker.finish(job)
    worker.advance(SHRINK_AFTER - TICK)
    assert not any(process.told_to_quit for process in worker.processes)
    worker.advance(1)
    assert [process.told_to_quit for process in worker.processes] == [True, True, False]


# Restarting


def fail_to_start(worker):
    process = worker.processes[-1]
    process.reports.append(protocol.StartFailed("no such module"))
    process.status = 1
    worker.advance()


def test_a_worker_whose_first_child_cannot_start_gives_up():
    with pytest.raises(MulliganError, match="could not start: no such module"):
        fail_to_start(FakeWorker())


def test_a_child_that_lacks_a_task_has_failed_to_start():
    worker = FakeWorker()
    worker.report(worker.processes[0], protocol.Ready(["threaded"]))
    with pytest.raises(MulliganError, match="no longer has the task coroutine"):
        worker.advance()


def test_failed_restarts_back_off_until_the_worker_gives_up():
    worker, process = serving_worker()
    process.status = 1
    worker.advance()
    assert process.closed
    for started, delay in enumerate([0.5, 1, 2, 4], start=2):
        fail_to_start(worker)
        worker.advance(delay - TICK)
        assert len(worker.processes) == started
        worker.advance()
        assert len(worker.processes) == started + 1
    with pytest.raises(MulliganError, match="could not start"):
        fail_to_start(worker)


def test_a_worker_with_a_serving_child_outlasts_any_number_of_failed_starts():
    worker, _ = serving_worker()
    for failures in range(1, 9):
        job = worker.assign("isolated")
        fail_to_start(worker)
        assert worker.result(job) == GIVEN_BACK
        assert worker.request().isolated == 0
        worker.advance(restart_delay(failures))
        assert worker.request().isolated == 1
    assert restart_delay(10_000) == 30


# Shutting down


def test_a_closed_pool_gives_back_what_has_no_child_and_waits_for_the_rest():
    worker, process = serving_worker()
    running, waiting = worker.run(), worker.assign("isolated")
    worker.pool.close(worker.now)
    assert worker.request().slots == 0
    assert worker.result(waiting) == worker.result(worker.assign()) == GIVEN_BACK
    worker.advance(24)
    worker.finish(running)
    worker.advance()
    assert (process.stop_reasons, process.told_to_quit, worker.result(running)) == ([], True, COMPLETED)
    process.status = 0
    worker.advance()
    assert worker.pool.finished


def test_a_job_that_outlasts_the_shutdown_timeout_is_interrupted():
    worker, process = serving_worker(shutdown_timeout=3)
    job = worker.run()
    worker.pool.close(worker.now)
    worker.advance(3 - TICK)
    assert process.stop_reasons == []
    worker.advance()
    assert process.stop_reasons == ["shutdown"]
    worker.advance(0.5 + DUMP_WITHIN + 2 * TICK)
    assert worker.result(job) == INTERRUPTED
    assert worker.pool.finished


def test_the_shutdown_wait_can_be_ended_early():
    worker, process = serving_worker()
    worker.run()
    worker.pool.close(worker.now)
    worker.pool.end_shutdown_wait()
    worker.advance()
    assert process.stop_reasons == ["shutdown"]


def test_children_stay_for_unsaved_outcomes_until_the_shutdown_timeout():
    worker, process = serving_worker(shutdown_timeout=3)
    worker.outcomes_saved = False
    worker.pool.close(worker.now)
    worker.advance(3 - TICK)
    assert not process.told_to_quit
    worker.advance()
    assert process.told_to_quit


def test_a_closed_pool_starts_a_child_for_dead_hooks_if_it_has_none():
    worker, process = serving_worker()
    worker.outcomes_saved = False
    worker.pool.close(worker.now)
    process.status = 1
    worker.advance(1)
    assert worker.pool.children == []
    worker.pool.run_dead_hooks([7])
    worker.outcomes_saved = True
    worker.advance()
    new = worker.make_ready()
    worker.pool.run_dead_hooks([])
    worker.advance()
    assert new.commands == [protocol.RunDeadHooks([7]), protocol.Quit()]


def test_shutdown_hooks_that_never_end_are_killed():
    worker, process = serving_worker()
    worker.pool.close(worker.now)
    worker.advance(QUIT_GRACE)
    assert not process.killed
    worker.advance(2 * TICK)
    assert worker.pool.finished


def test_a_shutdown_does_not_wait_for_a_child_that_is_starting():
    worker = FakeWorker()
    worker.pool.close(worker.now)
    worker.advance(2 * TICK)
    assert worker.pool.finished


def test_a_child_that_is_ready_just_after_it_was_retired_runs_its_shutdown_hooks():
    worker = FakeWorker()
    worker.pool.close(worker.now)
    worker.pool.advance_shutdown(worker.now, outcomes_saved=True)
    process = worker.make_ready()
    worker.advance()
    assert (process.told_to_quit, process.killed) == (True, False)


def test_killing_the_pool_blames_no_job():
    worker, _ = serving_worker()
    running, unstarted = worker.run(), worker.assign()
    worker.pool.kill(worker.now)
    worker.advance()
    assert (worker.result(running), worker.result(unstarted)) == (INTERRUPTED, GIVEN_BACK)
    assert worker.pool.finished
