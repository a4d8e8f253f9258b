import random
from collections import Counter

import pytest
from msgspec.structs import replace

from mulligan import StoreError
from mulligan._contracts.queries import JobFilter
from mulligan._contracts.queue import Outcome, ProgressUpdate, released
from tests.stores.operations import add, alike, completed, counts, died, ids, job, retried, settle, state, take

ODD = [
    '"',
    "'",
    "\\",
    '\\"',
    "{a,b}",
    "NULL",
    "null",
    " ",
    "%s %(x)s :now",
    "mulligan.jobs",
    "żółć 🙂",
    "a\nb",
    "\\x00",
]


def test_a_completed_job_has_its_result_and_times_on_the_clock_of_the_store(store, clock):
    job_id = add(store)
    (claim,) = take(store)
    clock.now += 10
    store.queue.settle([(claim, Outcome("completed", 491.0, 499.0, b"42"))], 500.0)
    record = store.queries.job(job_id)
    assert (record.state, record.result) == ("completed", b"42")
    assert [clock.now - at for at in (record.created_at, record.started_at, record.finished_at)] == [10, 9, 1]
    assert [(ran.number, ran.outcome, ran.worker) for ran in record.attempts] == [(1, "completed", "w")]


@pytest.mark.parametrize("outcome", [completed(), retried(), died()], ids=["completed", "retried", "died"])
def test_a_stale_claim_changes_nothing(store, outcome):
    job_id = add(store)
    (stale,) = take(store, worker="frozen")
    store.queue.settle([released(stale)], 0.0)
    assert settle(store, [stale], outcome) == [(stale, outcome)]
    (current,) = take(store)
    store.queue.save_progress([ProgressUpdate(stale.id, stale.token, b"1", b"2")])
    assert settle(store, [stale], outcome) == [(stale, outcome)]
    record = store.queries.job(job_id)
    assert (record.state, record.worker, record.attempts, record.checkpoint) == ("running", "w", [], None)
    assert store.queue.settle([(current, completed()), (stale, outcome)], 0.0).refused == [(stale, outcome)]
    assert counts(store) == {"completed": 1}


def test_an_outcome_sent_twice_counts_once(store):
    job_id = add(store)
    claims = take(store)
    assert [len(settle(store, claims, died())) for _ in range(2)] == [0, 1]
    assert (counts(store), len(store.queries.job(job_id).attempts)) == ({"dead": 1}, 1)


def test_a_retry_waits_and_comes_back_with_its_tally_and_checkpoint(store, clock):
    job_id = add(store)
    (claim,) = take(store)
    store.queue.save_progress([ProgressUpdate(claim.id, claim.token, checkpoint=b"page 3")])
    store.queue.save_progress([ProgressUpdate(claim.id, claim.token, progress=b"[3,9]")])
    settle(store, [claim], retried(60))
    record = store.queries.job(job_id)
    assert (record.state, record.progress, record.exception_message) == ("retrying", b"[3,9]", "boom")
    assert [(ran.rule, ran.delay) for ran in record.attempts] == [("rule", 60)]
    clock.now += 59
    assert (take(store), store.queue.claims_of("w")) == ([], [])
    clock.now += 1
    (again,) = take(store)
    assert (again.attempt, again.counters.retries, again.checkpoint) == (2, 1, b"page 3")


def test_a_retry_can_step_behind_fresh_jobs(store, clock):
    failing = add(store)
    settle(store, take(store), retried(1, priority=-1))
    clock.now += 5
    fresh = add(store)
    assert ids(take(store, 1) + take(store, 1)) == [fresh, failing]


def test_history_keeps_both_ends(store):
    job_id = add(store)
    for _ in range(55):
        settle(store, take(store), retried(0))
    assert [ran.number for ran in store.queries.job(job_id).attempts] == [*range(1, 11), *range(16, 56)]


def test_a_death_and_the_rest_of_its_batch_are_one_transaction(store):
    good, bad = add(store), add(store, payload=b"\xff")
    first, second = take(store)
    unstorable = replace(died(), failure=replace(died().failure, traceback=None))
    with pytest.raises(StoreError):
        store.queue.settle([(first, completed()), (second, unstorable)], 0.0)
    assert (counts(store), store.queries.job(bad).attempts) == ({"running": 2}, [])
    store.queue.settle([(first, completed()), (second, died())], 0.0)
    letter = store.queries.job(bad)
    assert (letter.state, letter.payload, letter.exception_class) == ("dead", b"\xff", "OSError")
    assert state(store, good) == "completed"


def test_a_waiting_job_is_cancelled_at_once(store):
    retrying = add(store)
    settle(store, take(store), retried())
    for job_id in (retrying, add(store), add(store, delay=9)):
        assert [store.controls.cancel(job_id) for _ in range(2)] == [True, False]
    assert counts(store) == {"cancelled": 3}
    assert not store.controls.cancel("no such id")


def test_a_running_job_is_asked_to_stop_and_is_not_retried(store):
    job_id = add(store)
    claims = take(store)
    assert store.controls.cancel(job_id)
    assert [(str(claim.id), stop) for claim, stop in store.queue.claims_of("w")] == [(job_id, True)]
    settle(store, claims, retried())
    assert counts(store) == {"cancelled": 1}


def test_each_state_is_counted_and_listed(store):
    for outcome in (completed(), died(), retried()):
        add(store)
        settle(store, take(store), outcome)
    store.controls.cancel(add(store))
    store.writer.add([job(), job(), job(delay=9)])
    take(store, 1)
    assert list(counts(store).values()) == [1] * 7
    for name in counts(store):
        assert [record.state for record in store.queries.jobs(JobFilter(state=name), 9)] == [name]
    assert [(lane.task, lane.queued) for lane in store.queries.waiting()] == [("a", 1)]


def test_odd_text_survives_a_batch(store):
    added = store.writer.add([job(queue=text, reference=text, dependency_key=text, key=text) for text in ODD])
    claims = take(store)
    assert [(claim.queue, claim.dependency_key) for claim in claims] == [(text, text) for text in ODD]
    store.queue.settle([(claim, died(f"{claim.queue}\0\ud800")) for claim in claims], 0.0)
    for job_id, text in zip(added, ODD, strict=True):
        assert store.queries.job(job_id).exception_message == f"{text}\\x00\\ud800"
        assert [record.id for record in store.queries.jobs(JobFilter(reference=text), 9)] == [job_id]
    assert len(store.queries.jobs(JobFilter(search="\0"), 99)) == len(ODD)


def test_any_bytes_survive_a_batch(store):
    blobs = [b"", b"\0", bytes(range(256)), b"NULL", b'\\x00"{,}', b"\xff" * (1 << 20)]
    added = store.writer.add([job(payload=blob) for blob in blobs]) + [add(store, payload=blob) for blob in blobs]
    claims = take(store)
    assert [claim.payload for claim in claims] == blobs * 2
    store.queue.settle([(claim, completed(claim.payload)) for claim in claims], 0.0)
    assert [store.queries.job(job_id).result for job_id in added] == blobs * 2


@pytest.mark.parametrize("jobs", [9, 300])
def test_each_job_of_a_batch_in_any_order_gets_its_own_outcome(store, clock, jobs):
    store.writer.add([job("abc"[n % 3]) for n in range(jobs)])
    claims = take(store, jobs)
    random.Random(0).shuffle(claims)

    def result_of(claim):
        return [None, b"", b"%d" % claim.id][claim.id % 3]

    def outcome_of(claim):
        if claim.id % 2:
            return died(f"żółć {claim.id}")
        return Outcome("completed", -2.0 * claim.id, -1.0 * claim.id, result_of(claim))

    assert store.queue.settle([(claim, outcome_of(claim)) for claim in claims], 0.0).refused == []
    for claim in claims:
        record = store.queries.job(str(claim.id))
        if claim.id % 2:
            assert (record.state, record.exception_message) == ("dead", f"żółć {claim.id}")
        else:
            times = [clock.now - at for at in (record.started_at, record.finished_at)]
            assert (record.result, times) == (result_of(claim), [2 * claim.id, claim.id])


@pytest.mark.parametrize("step", [1, 2, 7], ids=["all", "close ids", "distant ids"])
def test_each_completed_job_gets_its_own_result_and_those_between_them_keep_running(store, step):
    store.writer.add(alike(1_000))
    claims = take(store, 1_000)
    done = claims[::step][::-1]
    results = {claim.id: b"%d" % claim.id if claim.id % 3 else None for claim in done}
    store.queue.settle([(claim, completed(results[claim.id])) for claim in done], 0.0)
    assert counts(store) == Counter(completed=len(done)) + Counter(running=1_000 - len(done))
    for claim in done[::10]:
        assert store.queries.job(str(claim.id)).result == results[claim.id]
