"""What a producer and a worker do to a store, through its contracts alone."""

import threading
from concurrent.futures import ThreadPoolExecutor

from mulligan._contracts.enqueue import AlikeJobs, NewJob
from mulligan._contracts.queue import ClaimRequest, Outcome
from mulligan._core.failures.failure import failure_of
from mulligan._core.retries.decisions import Decision, RetryCounters
from mulligan._core.settings import TaskConfig

TASKS = {"a": TaskConfig(), "b": TaskConfig(), "c": TaskConfig(), "alone": TaskConfig(isolated=True)}


def job(task="a", payload=b"[[],{}]", **options):
    return NewJob(task, payload, **options)


def alike(count, task="a", **options):
    return AlikeJobs(job(task, b"", **options), [b"[[%d],{}]" % n for n in range(count)])


def add(store, task="a", **options):
    return store.writer.add([job(task, **options)])[0]


def take(store, slots=100, worker="w", tasks=TASKS, follows_hint=True, **room):
    """With `follows_hint` the fast claim is tried first, so tests cover it and what it leaves to the full claim."""
    return store.queue.claim(ClaimRequest(worker, tasks, slots=slots, follows_hint=follows_hint, **room)).claims


def ids(claims):
    return [str(claim.id) for claim in claims]


def completed(result=None):
    return Outcome("completed", result=result)


def retried(delay=60.0, message="boom", **decision):
    failure = failure_of("a", "OSError", message)
    return Outcome(
        "failed", decision=Decision("retrying", RetryCounters(retries=1), delay, "rule", **decision), failure=failure
    )


def died(message="boom"):
    return Outcome("failed", decision=Decision("dead"), failure=failure_of("a", "OSError", message))


def settle(store, claims, outcome):
    """Returns the settlements that were refused."""
    return store.queue.settle([(claim, outcome) for claim in claims], 0.0).refused


def state(store, job_id):
    return store.queries.job(job_id).state


def counts(store):
    return {name: count.value for name, count in store.queries.counts().items() if count.value}


def race(threads, work):
    """Call `work(number)` on threads that start together, and return the results."""
    start = threading.Barrier(threads)

    def run(number):
        start.wait()
        return work(number)

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(run, range(threads)))
