import pytest
from msgspec.structs import replace

from mulligan import StoreError
from mulligan._contracts.queue import released
from tests.stores.operations import add, alike, completed, counts, died, ids, job, race, settle, take


def test_a_large_batch_gets_its_ids_in_order(store):
    added = store.writer.add([job(payload=b"%d" % n) for n in range(6_000)])
    assert len(set(added)) == 6_000
    for n in (0, 4_999, 5_000, 5_999):
        assert store.queries.job(added[n]).payload == b"%d" % n


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"queue": "it's :q", "priority": -3},
        {"delay": 5, "expires_in": 60.5},
        {"run_after": 4e9, "expires_at": 5e9},
        {"reference": "007", "dependency_key": "1e3", "meta": b"{}", "tenant": "t"},
    ],
)
def test_alike_jobs_are_stored_as_a_list_of_them_is(store, options):
    jobs = alike(3, **options)
    as_alike, as_list = (
        [replace(store.queries.job(job_id), id="") for job_id in store.writer.add(batch)]
        for batch in (jobs, list(jobs))
    )
    assert as_alike == as_list
    assert [record.payload for record in as_alike] == jobs.payloads


def test_racing_producers_each_get_the_ids_of_their_own_jobs(store):
    batches = race(4, lambda number: store.writer.add(alike(300, queue=f"q{number}")))
    for number, added in enumerate(batches):
        records = [store.queries.job(job_id) for job_id in added[::50]]
        assert [(one.queue, one.payload) for one in records] == [(f"q{number}", p) for p in alike(300).payloads[::50]]


def test_a_batch_is_stored_whole_or_not_at_all(store):
    with pytest.raises(StoreError):
        store.writer.add([job()] * 5_001 + [job(None)])
    assert (store.writer.add([]), counts(store)) == ([], {})


def test_the_id_of_a_pruned_job_is_not_used_again(store):
    first = add(store)
    settle(store, take(store), completed())
    store.workers.prune(0)
    assert add(store) != first


def test_a_key_gives_one_job_within_and_across_batches(store):
    first = add(store, key="x")
    x, y, plain, y_again = store.writer.add([job(key="x"), job(key="y"), job(), job(key="y")])
    assert (x, y) == (first, y_again)
    assert ids(take(store)) == [x, y, plain]


def test_racing_producers_agree_on_the_job_of_each_key(store):
    keys = [f"k{n}" for n in range(20)]

    def work(number):
        mine = keys if number % 2 else keys[::-1]
        added = store.writer.add([job(key=key) for key in mine]) if number < 4 else [add(store, key=k) for k in mine]
        return dict(zip(mine, added, strict=True))

    answers = race(6, work)
    assert answers == [answers[0]] * 6
    assert counts(store) == {"queued": 20}


@pytest.mark.parametrize("end", ["completed", "dead", "cancelled"])
def test_a_key_is_held_for_its_ttl_after_the_job_ends(store, clock, end):
    first = add(store, key="x", key_ttl=60)
    clock.now += 1000
    if end == "cancelled":
        store.controls.cancel(first)
    else:
        settle(store, take(store), died() if end == "dead" else completed())
    clock.now += 59
    store.workers.prune(3600)
    assert add(store, key="x") == first
    clock.now += 1
    second = add(store, key="x")
    store.workers.prune(3600)
    assert add(store, key="x") == second != first


def test_a_stale_outcome_does_not_prolong_a_key(store, clock):
    first = add(store, key="x", key_ttl=60)
    (stale,) = take(store)
    store.queue.settle([released(stale)], 0.0)
    settle(store, take(store), completed())
    clock.now += 60
    settle(store, [stale], completed())
    assert add(store, key="x") != first
