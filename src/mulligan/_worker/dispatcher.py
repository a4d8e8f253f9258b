"""The thread that settles outcomes and claims jobs, so that a slow store never blocks the supervisor."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from msgspec.structs import replace

from mulligan._contracts.queue import Claim, ClaimRequest, JobQueue, ProgressUpdate, Settlement, released
from mulligan._contracts.workers import HINT_INTERVAL
from mulligan._core.errors import StoreError
from mulligan._core.settings import TaskConfig
from mulligan._worker import job_logger
from mulligan._worker.batch_sizer import BatchSizer
from mulligan._worker.fault_log import FaultLog
from mulligan._worker.save_buffer import SaveBuffer
from mulligan._worker.settler import SavedBatch, Settler, deaths
from mulligan._worker.watchdog import Watchdog

_SHORTEST_POLL = HINT_INTERVAL * 1.25
_LONGEST_POLL = 0.5
_SOLO_POLL = 0.05
_RECONCILE_WHEN_BUSY = 0.5
_RECONCILE_WHEN_IDLE = 5.0
_LONGEST_ERROR_PAUSE = 1.0
_HANDED_OVER_INTERVAL = 1.0
_AT_ONCE = 0.0  # a monotonic time that has always passed


class DispatcherEvents(NamedTuple):
    """What the dispatcher has learned since the supervisor last collected."""

    claims: list[Claim]  # to be run
    cancelled: set[int]  # ids of running jobs that are to be stopped
    dead: list[int]  # ids of dead letters in the store, for the `on_dead` hooks
    claimed_at: float = 0.0  # when the claims were asked for
    reconciled: bool = False  # the store has been asked for cancellations, as `reconcile_soon` requested


class Dispatcher:
    """Does a worker's calls to its job queue, on a thread of its own.

    The supervisor says what it has room for (`set_request`), picks up claims (`collect`), and hands back outcomes
    (`submit`). While saves are late or failing nothing is claimed, which bounds the buffer of outcomes.
    `take_handed_over` gives the ids of dead letters that another process has left for this worker's `on_dead` hooks.
    With `may_overlap`, a large batch is saved on a second thread during a claim.
    """

    def __init__(
        self,
        queue: JobQueue,
        worker: str,
        release: str | None,
        tasks: Mapping[str, TaskConfig],
        wake_supervisor: Callable[[], None],
        lease: float,
        take_handed_over: Callable[[], list[int]] = list,
        *,
        may_overlap: bool = False,
    ) -> None:
        self.watchdog = Watchdog(lease)
        self.drained = False
        self.alive_at = time.monotonic()  # when the store last answered
        self.job_logger = job_logger.JobLogger()
        self._queue = queue
        self._worker = worker
        self._wake_supervisor = wake_supervisor
        self._lease = lease
        self._take_handed_over = take_handed_over
        self._settler = Settler(queue, release, tasks, self.job_logger, time.monotonic, self.watchdog.waiting)
        self._saving_thread = ThreadPoolExecutor(1, "mulligan-saving") if may_overlap else None
        self._saving: Future[None] | None = None
        self._claim_sizer = BatchSizer()
        self._faults = FaultLog(log_interval=30.0)
        self._changed = threading.Condition()
        self._events = DispatcherEvents([], set(), [])
        self._request: ClaimRequest | None = None
        self._unsaved = SaveBuffer(self._settler, self._after_saving)
        self._unsettled_claims: dict[int, Claim] = {}  # by `id()`, since two may be of one job
        self._was_hinted = False
        self._more_is_queued = False
        self._last_claim_was_full = False
        self._watching_for_drain = False
        self._finishing = False
        self._reconcile_requested = False
        self._next_handed_over_at = _AT_ONCE
        self._next_claim_at = _AT_ONCE
        self._next_solo_claim_at = _AT_ONCE
        self._next_reconcile_at = _AT_ONCE
        self._poll_interval = _SHORTEST_POLL

    @property
    def settled(self) -> bool:
        """Whether the outcome of every claim has been saved."""
        return not self._unsettled_claims and not self._unsaved.has_outcomes

    def hint(self) -> None:
        """Claim without waiting for the next poll, as there may be new jobs."""
        with self._changed:
            self._was_hinted = True
            self._next_claim_at = _AT_ONCE
            self._poll_interval = _SHORTEST_POLL
            self._changed.notify()

    def watch_for_drain(self) -> None:
        """From now on, set `drained` once nothing is left to run."""
        if not self._watching_for_drain:
            self._watching_for_drain = True
            self.hint()

    def reconcile_soon(self) -> None:
        """Ask the store for cancellations now. `DispatcherEvents.reconciled` says when that is done."""
        with self._changed:
            self._reconcile_requested = True
            self._changed.notify()

    def set_request(self, request: ClaimRequest) -> None:
        """Say what the worker has room for."""
        with self._changed:
            # A request worked out before the last claims were collected would count their slots as free.
            if not self._events.claims and request != self._request:
                if self._more_is_queued:
                    self._next_claim_at = _AT_ONCE
                self._request = request
                self._changed.notify()

    def submit(self, settlements: list[Settlement], progress: list[ProgressUpdate]) -> None:
        """Hand over outcomes and progress to be saved. Returns at once."""
        if settlements or progress:
            with self._changed:
                self._unsaved.add(settlements, progress)
                self._changed.notify()

    def settle_now(self, settlements: list[Settlement]) -> list[int]:
        """Settle, on the calling thread, claims that never ran here. Returns the ids of the jobs that died."""
        if not settlements:
            return []
        applied = [settlement for saved in self._settler.save_outcomes(settlements) for settlement in saved.applied]
        self.hint()
        return [claim.id for claim, _ in deaths(applied)]

    def collect(self) -> DispatcherEvents:
        """Take the events since the last call."""
        with self._changed:
            events = self._events
            self._events = DispatcherEvents([], set(), [])
            if events.claims and time.monotonic() - events.claimed_at >= self._lease:
                # This process was frozen meanwhile, and another worker may have taken these jobs over.
                self.submit([released(claim) for claim in events.claims], [])
                events.claims.clear()
        return events

    def finish(self) -> None:
        """Make `run` return once every outcome is saved."""
        with self._changed:
            self._finishing = True
            self._changed.notify()

    def run(self) -> None:
        """The thread's loop."""
        pause = 0.0
        self.watchdog.check_in()
        while self._wait_for_work():
            try:
                self._save_and_claim(is_recovering=pause > 0)
            except StoreError as error:
                if self._faults.failed():
                    job_logger.log.warning("%s (running jobs go on, and their outcomes wait)", error)
                # The failed call may have claimed jobs all the same.
                self._next_reconcile_at = _AT_ONCE
                pause = min(pause * 2 + 0.05, _LONGEST_ERROR_PAUSE)
                time.sleep(pause)
            else:
                if lasted := self._faults.ended():
                    job_logger.log.info("the store answers again after %s", lasted)
                self.alive_at = time.monotonic()
                pause = 0.0

    def _save_and_claim(self, *, is_recovering: bool) -> None:
        must_reconcile = self._reconcile_requested or time.monotonic() >= self._next_reconcile_at
        if self._may_claim_before_saving() and not (must_reconcile or is_recovering):
            self._claim_while_saving()
            return
        self._await_saving()
        saved_all = self._save()
        if must_reconcile:
            self._reconcile()
        if saved_all:
            self._claim()

    def _may_claim_before_saving(self) -> bool:
        """Whether there is a backlog, and the saves keep up. A crash repeats every job whose outcome is unsaved."""
        return self._last_claim_was_full and self._unsaved.keeps_up_with_backlog()

    def _claim_while_saving(self) -> None:
        """Under a backlog the claim does not wait for the save, so that the children have work meanwhile."""
        if self._saving_thread is None:
            self._claim()
            self._save()
            return
        if not self._is_saving:
            self._await_saving()
            self._saving = self._saving_thread.submit(self._save_under_watch)
            self._saving.add_done_callback(self._notify)
        self._claim()

    @property
    def _is_saving(self) -> bool:
        return self._saving is not None and not self._saving.done()

    def _await_saving(self) -> None:
        """Wait for the save on the second thread, if there is one, and raise its error."""
        saving, self._saving = self._saving, None
        if saving is not None:
            with self.watchdog.waiting():
                saving.result()

    def _notify(self, _: object) -> None:
        with self._changed:
            self._changed.notify()

    def _save_under_watch(self) -> None:
        with self.watchdog.watching():
            self._save()

    def _wait_for_work(self) -> bool:
        """Block until there is something to save, claim or reconcile. False once the dispatcher has finished."""
        with self.watchdog.waiting(), self._changed:
            while self._is_saving or self._unsaved.is_empty:
                if self._finishing and not self._is_saving:
                    self._unsaved.add([released(claim) for claim in self._events.claims], [])
                    self._events.claims.clear()
                    return self._unsaved.has_outcomes
                wait = min(self._claim_at(), self._next_reconcile_at) - time.monotonic()
                if wait <= 0 or self._reconcile_requested:
                    break
                self._changed.wait(wait)
        return True

    def _claim_at(self) -> float:
        """When the next claim is due. Never, while the worker has no room."""
        request = self._request
        if request is None or self._finishing:
            return math.inf
        if request.slots or request.prefetch:
            return self._next_claim_at
        return max(self._next_claim_at, self._next_solo_claim_at) if request.isolated or request.suspects else math.inf

    def _save(self) -> bool:
        """Save a batch. Returns False if outcomes were left for another."""
        if self._unsaved.is_empty:
            return True
        saved_all = self._unsaved.save()
        if not self._unsettled_claims:
            self._wake_supervisor()
        return saved_all

    def _after_saving(self, saved: SavedBatch) -> None:
        for claim, _ in saved.submitted:
            self._unsettled_claims.pop(id(claim), None)
        applied = saved.applied
        not_completed = [settlement for settlement in applied if settlement[1].decision is not None]
        with self._changed:
            if not_completed:
                # `BrokerRetryQueue` reports its own deaths, once the failed queue has the message.
                self._events.dead.extend(claim.id for claim, _ in deaths(not_completed) if not claim.in_broker)
            may_have_work = not_completed or self._more_is_queued or any(claim.may_hold_others for claim, _ in applied)
            if may_have_work or self._watching_for_drain:
                self._next_claim_at = _AT_ONCE
                self._changed.notify()
        if self._events.dead:
            self._wake_supervisor()

    def _reconcile(self) -> None:
        """Compare our claims with the store's: release those that never reached us, and learn of cancellations."""
        requested = self._reconcile_requested
        with self.watchdog.waiting():
            claims_in_store = self._queue.claims_of(self._worker)
        with self._changed:
            if requested:
                self._reconcile_requested = False
                self._events = self._events._replace(reconciled=True)
            ours = [*self._unsettled_claims.values(), *self._unsaved.claims()]
            known = {(claim.id, claim.token) for claim in ours}
            for claim, cancel_requested in claims_in_store:
                if (claim.id, claim.token) not in known:
                    self._unsaved.add([released(claim)], [])
                elif cancel_requested:
                    self._events.cancelled.add(claim.id)
        interval = _RECONCILE_WHEN_BUSY if self._unsettled_claims else _RECONCILE_WHEN_IDLE
        self._next_reconcile_at = time.monotonic() + interval
        if requested or self._events.cancelled:
            self._wake_supervisor()

    def _claim(self) -> None:
        with self._changed:
            request = self._request
            if request is None or time.monotonic() < self._claim_at():
                return
            # Set first, so that a hint which arrives during the call is not lost.
            self._next_claim_at = time.monotonic() + self._poll_interval
            self._poll_interval = min(self._poll_interval * 4, _LONGEST_POLL)
            follows_hint = self._was_hinted and not self._more_is_queued
            self._was_hinted = False
        if self.watchdog.stall():
            return
        asked_at = time.monotonic()
        with self.watchdog.waiting(), self._claim_sizer.measuring(request.max_bytes) as max_bytes:
            max_bytes = min(request.max_bytes, max_bytes)
            result = self._queue.claim(replace(request, max_bytes=max_bytes, follows_hint=follows_hint))
        self._unsettled_claims.update(zip(map(id, result.claims), result.claims, strict=True))
        now = time.monotonic()
        with self._changed:
            self._more_is_queued = result.more_queued
            if shared_room := request.slots + request.prefetch:
                self._last_claim_was_full = len(result.claims) >= shared_room
            if 0 < shared_room == len(result.claims):
                # It found nothing for the solo children, so asking again at once for those alone would be in vain.
                self._next_solo_claim_at = now + _SOLO_POLL
            if result.next_due is not None:
                due_at = now + max(result.next_due, _SHORTEST_POLL)
                self._next_claim_at = min(self._next_claim_at, due_at)
            if result.claims:
                self._events.claims.extend(result.claims)
                self._events = self._events._replace(claimed_at=asked_at)
                self._request = None
                self._poll_interval = _SHORTEST_POLL
                self._next_reconcile_at = min(self._next_reconcile_at, now + _RECONCILE_WHEN_BUSY)
            elif result.more_queued and request != self._request:
                self._next_claim_at = _AT_ONCE
        if self._watching_for_drain and self.settled and not result.more_queued:
            with self.watchdog.waiting():
                drained = self._queue.drained(request)
            self.drained = drained and not self._collect_handed_over()
        if result.claims or self.drained:
            self._wake_supervisor()
        # Here, since a request with room shows that a child is there to call the hooks.
        if time.monotonic() >= self._next_handed_over_at and not self.drained:
            self._collect_handed_over()

    def _collect_handed_over(self) -> bool:
        """Returns whether there were any."""
        with self.watchdog.waiting():
            dead = self._take_handed_over()
        self._next_handed_over_at = _AT_ONCE if dead else time.monotonic() + _HANDED_OVER_INTERVAL
        if dead:
            with self._changed:
                self._events.dead.extend(dead)
            self._wake_supervisor()
        return bool(dead)
