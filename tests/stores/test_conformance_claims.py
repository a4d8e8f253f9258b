import random

import pytest

from mulligan._contracts.queue import UNIQUE_KEY_LINK, ClaimRequest, Outcome, released
from mulligan._core.retries.decisions import Decision
from mulligan._core.settings import TaskConfig
from tests.stores.operations import TASKS, add, completed, counts, ids, job, race, settle, state, take


@pytest.mark.parametrize("tasks", ["a", "abc"])
@pytest.mark.parametrize("slots", [1, 4, 100])
def test_jobs_are_claimed_by_priority_and_then_by_age(store, clock, tasks, slots):
    chance, line = random.Random(7), []
    for age in range(40):
        priority = chance.choice([-1, 0, 0, 5])
        line.append((-priority, age, add(store, chance.choice(tasks), priority=priority)))
        clock.now += 1
    claimed = []
    while claims := take(store, slots):
        assert len(claims) <= slots
        claimed += ids(claims)
    assert claimed == [job_id for *_, job_id in sorted(line)]


def test_a_long_lane_of_high_priority_is_not_passed_by_many_short_ones(store):
    store.writer.add([job(dependency_key=f"host-{n}") for n in range(50)])
    urgent = store.writer.add([job("b", priority=1)] * 30)
    assert ids(take(store, 30)) == urgent


def take_ahead(store):
    return ids(store.queue.claim(ClaimRequest("w", TASKS, slots=10, prefetch=390)).claims)


def test_jobs_of_very_many_lanes_start_in_exact_order(store):
    added = store.writer.add([job(queue=f"q{n % 384}") for n in range(384 * 5)])
    claimed = []
    while claims := take_ahead(store):
        claimed += claims
    assert claimed == added


@pytest.mark.parametrize("keys", [{}, {"dependency_key": "host"}], ids=["plain", "with keys"])
@pytest.mark.parametrize("lanes", [3, 40, 600])
def test_lanes_of_uneven_lengths_start_in_exact_order_and_fill_each_claim(store, lanes, keys):
    chance = random.Random(lanes)
    runs = [(int(lanes ** chance.random()), chance.choice([1, 1, 2, 150])) for _ in range(60)]
    added = store.writer.add([job(queue=f"q{lane}", **keys) for lane, length in runs for _ in range(length)])
    batches = list(iter(lambda: take_ahead(store), []))
    assert batches == [added[start : start + 400] for start in range(0, len(added), 400)]


@pytest.mark.parametrize("tasks", ["a", "ab"])
@pytest.mark.parametrize(
    ("option", "field", "expected"),
    [({"meta": b"{}"}, "meta", b"{}"), ({"expires_in": 9}, "overdue", -9), ({"key": "k"}, "links", UNIQUE_KEY_LINK)],
)
def test_one_job_with_an_option_keeps_it_among_many_without(store, tasks, option, field, expected):
    store.writer.add([job(tasks[n % len(tasks)], **(option if n == 7 else {})) for n in range(20)])
    assert {n: getattr(claim, field) for n, claim in enumerate(take(store)) if getattr(claim, field)} == {7: expected}


def test_late_jobs_of_other_keys_do_not_pass_earlier_ones(store, clock):
    early = store.writer.add([job(dependency_key="busy")] * 300)
    clock.now += 1
    late = store.writer.add([job(dependency_key=f"host-{n}") for n in range(5)])
    claimed = []
    while claims := take(store, 12):
        claimed += ids(claims)
    assert claimed == early + late


@pytest.mark.parametrize("tasks", ["a", "ab"])
@pytest.mark.parametrize("keys", [{}, {"tenant": "t"}])
def test_a_claim_stays_within_its_bytes_and_takes_a_larger_job_alone(store, tasks, keys):
    sizes = [10] * 4 + [400] * 5 + [5_000] + [10] * 3
    added = store.writer.add([job(tasks[n % len(tasks)], b"x" * size, **keys) for n, size in enumerate(sizes)])
    claimed = []
    while claims := take(store, max_bytes=1_000):
        assert len(claims) == 1 or sum(claim.size for claim in claims) <= 1_000
        claimed += ids(claims)
    assert claimed == added


def test_a_claim_among_very_many_lanes_passes_no_job_of_higher_priority(store):
    urgent = store.writer.add([job(queue=f"q{n}", priority=1) for n in range(300)])
    others = store.writer.add([job(queue=f"q{n % 300}") for n in range(900)])
    claimed = []
    while claims := take_ahead(store):
        claimed += claims
    assert set(claimed[:300]) == set(urgent)
    assert sorted(claimed[300:]) == sorted(others)


def test_no_job_is_claimed_twice_by_racing_workers(store):
    added = store.writer.add([job("abc"[n % 3]) for n in range(600)])

    def work(number):
        mine = []
        while store.queries.waiting():
            claims = take(store, 7, f"w{number}")
            assert settle(store, claims, completed()) == []
            mine += ids(claims)
        return mine

    assert sorted(job_id for mine in race(4, work) for job_id in mine) == sorted(added)
    assert counts(store) == {"completed": 600}


def test_a_worker_claims_only_its_own_tasks_and_queues(store):
    unknown, other, mine = add(store, "unknown", queue="mail"), add(store), add(store, queue="mail")
    request = ClaimRequest("w", TASKS, frozenset({"mail"}), slots=9)
    claims = store.queue.claim(request).claims
    assert ids(claims) == [mine]
    assert not store.queue.drained(request)
    settle(store, claims, completed())
    assert store.queue.drained(request)
    assert state(store, unknown) == state(store, other) == "queued"


def test_a_delayed_job_waits_for_the_clock_of_the_store(store, clock):
    delayed, dated = add(store, delay=60), add(store, run_after=clock.now + 90)
    taken = store.queue.claim(ClaimRequest("w", TASKS, slots=1))
    assert (taken.claims, taken.next_due, state(store, delayed)) == ([], 60, "scheduled")
    clock.now += 60
    assert ids(take(store)) == [delayed]
    clock.now += 35
    assert store.queries.overdue() == 5
    assert [store.workers.promote(), store.workers.promote()] == [1, 0]
    assert state(store, dated) == "queued"


def test_a_released_job_keeps_its_place_and_spends_nothing(store, clock):
    first = add(store)
    clock.now += 1
    add(store)
    store.queue.settle([released(*take(store, 1))], 0.0)
    (again,) = take(store, 1)
    assert (str(again.id), again.attempt, store.queries.job(first).attempts) == (first, 1, [])


def test_isolated_jobs_and_suspects_each_need_room_of_their_own(store):
    suspect, alone = add(store), add(store, "alone")
    settle(store, take(store), Outcome("crashed", decision=Decision("queued", suspect=True)))
    assert take(store) == []
    assert ids(take(store, 0, isolated=1)) == [alone]
    assert [(str(claim.id), claim.suspect) for claim in take(store, 0, suspects=1)] == [(suspect, True)]


@pytest.mark.parametrize(("kind", "name"), [("queue", "mail"), ("task", "b")])
def test_a_pause_holds_back_only_what_it_names(store, kind, name):
    held, free = add(store, "b", queue="mail"), add(store)
    assert [store.controls.set_paused(kind, name, True) for _ in range(2)] == [True, False]
    assert store.queries.pauses() == {(kind, name)}
    assert ids(take(store)) == [free]
    assert store.controls.set_paused(kind, name, False)
    assert ids(take(store)) == [held]


def fall_idle(store, task="a", **options):
    """Run one job, so that the next claim in its lane may be a fast one."""
    add(store, task, **options)
    settle(store, take(store, tasks={task: TaskConfig()}), completed())
    assert take(store) == []


@pytest.mark.parametrize("follows_hint", [True, False])
def test_an_idle_worker_takes_new_jobs_in_order_and_only_its_share(store, follows_hint):
    fall_idle(store)
    first, _, urgent = add(store), add(store), add(store, priority=1)
    assert ids(take(store, 2, follows_hint=follows_hint)) == [urgent, first]


@pytest.mark.parametrize("rival", ["another task", "a job that falls due"])
def test_an_idle_worker_still_takes_the_most_urgent_job(store, clock, rival):
    fall_idle(store, "b")
    fall_idle(store)
    add(store)
    urgent = add(store, "b", priority=1) if rival == "another task" else add(store, delay=5, priority=1)
    clock.now += 5
    assert ids(take(store, 1)) == [urgent]


@pytest.mark.parametrize(("task", "queue"), [("unknown", "mail"), ("alone", "mail"), ("a", "other"), ("b", "mail")])
def test_an_idle_worker_leaves_what_it_may_not_run(store, task, queue):
    request = ClaimRequest("w", TASKS, frozenset({"mail"}), slots=9)
    fall_idle(store, task, queue=queue)
    if task == "b":
        store.controls.set_paused("task", "b", True)
    left = add(store, task, queue=queue)
    assert (store.queue.claim(request).claims, state(store, left)) == ([], "queued")


def test_an_idle_worker_learns_when_the_next_job_is_due(store):
    fall_idle(store)
    add(store, delay=7)
    result = store.queue.claim(ClaimRequest("w", TASKS, slots=9))
    assert (result.claims, result.more_queued, result.next_due) == ([], False, 7)
