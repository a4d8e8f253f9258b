import threading

import pytest

from mulligan._contracts.workers import LEASE, MAINTENANCE_BATCH, WorkerInfo
from mulligan._core.dispatch.leases import Silences
from mulligan._core.settings import Settings
from tests.stores.operations import TASKS, add, alike, completed, counts, died, ids, job, race, retried, settle, take
from tests.support.waiting import until

PRESENCE = WorkerInfo(host="here", pid=1, tasks=("a",), lease=10)


class Observer:
    """Watches the leases as a worker does, once in each second of the fake clock."""

    def __init__(self, store, clock):
        self.store, self.clock = store, clock
        self.silences = Silences().after(store.workers.leases(), clock.now)

    def abandoned_after(self, seconds):
        for _ in range(int(seconds)):
            self.clock.now += 1
            self.silences = self.silences.after(self.store.workers.leases(), self.clock.now)
        return self.store.workers.abandoned(self.silences.lost_workers())


def test_only_the_jobs_of_a_worker_silent_for_its_lease_are_abandoned(store, clock):
    lost, _ = add(store), add(store)
    for worker in ("silent", "alive"):
        store.workers.heartbeat(worker, PRESENCE)
        take(store, 1, worker)
    observer = Observer(store, clock)
    assert observer.abandoned_after(9) == []
    store.workers.heartbeat("alive", PRESENCE)
    ((claim, worker, held_for),) = observer.abandoned_after(9)
    assert Observer(store, clock).abandoned_after(0) == []
    assert (str(claim.id), worker, held_for) == (lost, "silent", 18)
    assert settle(store, [claim], retried()) == []
    assert observer.abandoned_after(0) == []
    assert [(worker.id, worker.running) for worker in store.queries.workers()] == [("alive", 1)]


def test_a_job_is_recovered_although_the_record_of_its_worker_is_gone(store, clock):
    job_id = add(store)
    store.workers.heartbeat("w", PRESENCE)
    take(store)
    store.workers.unregister("w")
    observer = Observer(store, clock)
    assert observer.abandoned_after(LEASE - 1) == []
    assert ids(lost.claim for lost in observer.abandoned_after(2)) == [job_id]


def test_lost_and_expired_jobs_come_in_batches_that_are_bounded_by_bytes(store, clock):
    store.writer.add([job(payload=bytes(1000))] * 5)
    take(store)
    store.writer.add([job(payload=bytes(1000), expires_in=1)] * 5)
    clock.now += 2
    assert [len(store.workers.abandoned(["w"], max_bytes)) for max_bytes in (1, 2500, 9000)] == [1, 2, 5]
    assert [len(store.workers.take_expired("x", max_bytes)) for max_bytes in (1, 2500, 9000)] == [1, 2, 2]


def test_a_letter_left_for_the_hooks_goes_once_to_a_worker_of_its_task(store):
    ours, theirs, _ = add(store), add(store, "b"), add(store)
    settle(store, take(store), died())
    store.workers.leave_for_dead_hooks([int(ours), int(theirs)])
    taken = race(4, lambda _: store.workers.take_for_dead_hooks(["a", "c"]))
    assert sorted(taken) == [[], [], [], [int(ours)]]
    assert store.workers.take_for_dead_hooks(["b"]) == [int(theirs)]


def test_only_waiting_jobs_expire(store, clock):
    add(store, expires_in=5)
    take(store)
    old = [add(store, expires_in=5), add(store, delay=99, expires_at=clock.now + 5)]
    add(store, expires_in=50)
    assert store.workers.take_expired("w") == []
    clock.now += 6
    claims = store.workers.take_expired("w")
    assert (sorted(ids(claims)), [claim.overdue for claim in claims]) == (old, [1, 1])
    settle(store, claims, died())
    assert counts(store) == {"running": 1, "queued": 1, "dead": 2}


def test_pruning_takes_old_finished_jobs_in_batches_and_leaves_the_dead(store, clock):
    add(store)
    settle(store, take(store), died())
    store.writer.add([job()] * (MAINTENANCE_BATCH + 5))
    settle(store, take(store, MAINTENANCE_BATCH + 5), completed())
    clock.now += 99
    assert not store.workers.prune(100)
    assert counts(store)["completed"] == MAINTENANCE_BATCH + 5
    store.controls.cancel(add(store))
    clock.now += 1
    assert store.workers.prune(100)
    assert counts(store)["completed"] == 5
    assert not store.workers.prune(100)
    assert counts(store) == {"dead": 1, "cancelled": 1}


def test_pruning_takes_large_jobs_a_few_at_a_time(store):
    store.writer.add([job(payload=b"x" * 900_000)] * 5)
    settle(store, take(store), completed(b"x" * 900_000))
    assert [(store.workers.prune(0), counts(store).get("completed")) for _ in range(3)] == [
        (True, 3),
        (True, 1),
        (False, None),
    ]


def test_the_latest_published_options_are_read_back(store):
    store.workers.publish(Settings(release="1"), {})
    store.workers.publish(Settings(release="2"), TASKS)
    assert (store.queries.settings().release, store.queries.tasks()) == ("2", TASKS)


@pytest.mark.parametrize("jobs", [[job()], [job()] * 2, alike(2)], ids=["one", "two", "alike"])
def test_new_jobs_wake_a_listening_worker(store, jobs):
    woken = threading.Event()
    with store.workers.listen("w", woken.set):
        # Three times, since a store may also wake a worker when it starts to listen.
        for _ in range(3):
            woken.clear()
            until(lambda: store.writer.add(jobs) and woken.is_set(), 15, "a hint")
