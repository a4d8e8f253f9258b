"""Ways to break the product from outside, which show that the checker can fail."""

from types import SimpleNamespace

from msgspec.structs import replace

from mulligan._stores.sql import settle, transitions
from mulligan._stores.sql.claims.key_check import KeyCheck
from mulligan._stores.sql.steps import children, table, waits
from mulligan._worker.consumers.inbox import Inbox

_FENCE = " AND j.token = r.claim"


def _remove_fencing():
    class Unfenced:
        def __init__(self, session):
            self._session = session

        def __getattr__(self, name):
            return getattr(self._session, name)

        def move(self, source, target, columns, where, *rest, **parameters):
            return self._session.move(source, target, columns, where.replace(_FENCE, ""), *rest, **parameters)

    complete = transitions.complete
    transitions.complete = lambda session, *rest: complete(Unfenced(session), *rest)
    settle._APPLY_DECISION = settle._APPLY_DECISION.replace(_FENCE, "")


def _ack_before_commit():
    async def consume(inbox, reader):
        while not inbox._stop.is_set():
            if deliveries := await reader.receive():
                await reader.ack(deliveries)
                await inbox._persist(deliveries)

    Inbox._consume = consume


def _remove_ordering_lock():
    allows = KeyCheck.allows
    KeyCheck.allows = lambda check, job: allows(check, replace(job, order_key=None))


def _remove_step_fence():
    table.lock_claims = lambda session, fences: {}


def _wake_parents_early():
    jobs_to_wake = waits.jobs_to_wake

    def wake_all(session, subjects):
        blocked = "SELECT id, parked_on FROM mulligan.jobs WHERE parked_on = ANY(:subjects)"
        rows = session.run(blocked, subjects=list(map(str, subjects)))
        return {job: waits.Wakeup(name, False) for job, name in rows} | jobs_to_wake(session, subjects)

    waits.jobs_to_wake = wake_all


def _lose_parents_wakeups():
    children.parking = SimpleNamespace(request_checks=lambda session, subjects: None)


PATCHES = {
    "no-fencing": _remove_fencing,
    "early-ack": _ack_before_commit,
    "no-ordering-lock": _remove_ordering_lock,
    "no-step-fence": _remove_step_fence,
    "early-wakeup": _wake_parents_early,
    "lost-wakeup": _lose_parents_wakeups,
}
