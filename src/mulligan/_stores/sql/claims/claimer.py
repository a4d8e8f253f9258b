"""A worker's claims: queue what is due, find the lanes that it may take from, and take."""

import time
from functools import partial
from typing import NamedTuple

from mulligan._contracts.queue import ClaimRequest, ClaimResult
from mulligan._core.dispatch.lane_selection import LaneSelection
from mulligan._core.dispatch.lanes import Lane
from mulligan._core.dispatch.tenants import TenantCursors
from mulligan._stores.sql import lanes, limiters, pauses, promotion
from mulligan._stores.sql.claims import long_transactions
from mulligan._stores.sql.claims.fast_claim import FastClaim
from mulligan._stores.sql.claims.transaction import ClaimTransaction, shared_limiters
from mulligan._stores.sql.database import Database, Session

_SKIP_PAUSE_FACTOR = 3  # a seek past closed keys is followed by this many times its duration without one


class _LanesFound(NamedTuple):
    """The lanes that a worker serves, and which of them it could take from."""

    lanes: list[Lane]
    selection: LaneSelection


class Claimer:
    """Claims jobs for one process, and remembers between claims whose turn it is."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._cursors = TenantCursors()
        self._fast_claim = FastClaim(database)
        self._more_is_queued = False
        self._next_front_look_at = 0.0
        self._next_skip_at = 0.0

    def claim(self, request: ClaimRequest) -> ClaimResult:
        if self._database.keeps_dead_rows and time.monotonic() >= self._next_front_look_at:
            with self._database.session("seek") as session:
                long_transactions.look_from_the_front(session, request.queues)
            self._next_front_look_at = time.monotonic() + long_transactions.LOOK_INTERVAL
        result = self._try_fast_claim(request) or self._full_claim(request)
        self._more_is_queued = result.more_queued
        return result

    def _try_fast_claim(self, request: ClaimRequest) -> ClaimResult | None:
        # A sole writer takes a backlog faster with a full claim.
        if self._more_is_queued and self._database.has_one_writer:
            return None
        return self._fast_claim.claim(request, expects_jobs=request.follows_hint or self._more_is_queued)

    def _full_claim(self, request: ClaimRequest) -> ClaimResult:
        database = self._database
        taken = None
        # Looking without the right to write keeps an idle worker off a lock that the whole database shares.
        with database.session("seek" if database.has_one_writer else "write") as session:
            due = _next_due(session)
            look = None if due is not None and due <= 0 else _look(session, request)
            if look is not None and look.selection and not database.has_one_writer:
                taken = self._take(session, request, look)
        if look is None:
            with database.session("write") as session:
                promotion.promote(session, request.tasks)
                due, look = _next_due(session), _look(session, request)
                # Elsewhere the checks may hold locks, behind which a claim must not wait for more.
                if look.selection and database.has_one_writer:
                    taken = self._take(session, request, look)
        if taken is None and look.selection:
            with database.session("write") as session:
                taken = self._take(session, request, look)

        self._fast_claim.note(look.lanes, request)
        # Parking asks for a check at once.
        waits = [due, look.selection.wait, 0.0 if taken and taken.parked else None]
        return ClaimResult(
            taken.claims if taken else [],
            more_queued=bool(look.lanes) or (due is not None and due <= 0),
            next_due=min((wait for wait in waits if wait is not None), default=None),
            has_backlog=look.selection.has_backlog,
        )

    def _take(self, session: Session, request: ClaimRequest, look: _LanesFound) -> ClaimTransaction:
        find_lanes = partial(served_lanes, session, request)
        transaction = ClaimTransaction(session, request, look.selection, find_lanes, self._cursors)
        transaction.take()
        if transaction.stopped_at_closed_keys and (started := time.monotonic()) >= self._next_skip_at:
            transaction.take_beyond_closed_keys()
            now = time.monotonic()
            self._next_skip_at = now + (now - started) * _SKIP_PAUSE_FACTOR
        transaction.finish()
        return transaction


def _next_due(session: Session) -> float | None:
    if not session.floors.in_use:
        return promotion.next_due(session)
    now = session.now()
    due = promotion.next_due(session)
    long_transactions.raise_due_floor(session.floors, now, due)
    return due


def _look(session: Session, request: ClaimRequest) -> _LanesFound:
    served = served_lanes(session, request)
    states = limiters.load(session, shared_limiters(served, request), request.tasks)
    return _LanesFound(served, LaneSelection(served, request.tasks, request.room(), states))


def served_lanes(session: Session, request: ClaimRequest) -> list[Lane]:
    """The lanes with jobs that this worker knows how to run, and that nobody has paused."""
    found = lanes.find_from_floors(session) if session.floors.in_use else lanes.find(session, request.queues)
    known = [lane for lane in found if request.serves(lane.task, lane.queue)]
    if not known:
        return known
    session.floors.remember(known)
    paused = pauses.of_lanes(session)
    return [lane for lane in known if not pauses.holds(paused, lane, request.tasks[lane.task])] if paused else known
