"""LISTEN, as a hint that shortens the wait between polls. Nothing depends on it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

import psycopg

from mulligan._stores.postgres.connection import Connection

_RENEW_INTERVAL = 20.0
_STOP_CHECK_INTERVAL = 0.5


@contextmanager
def listening(connect: Callable[[], Connection], channel: str, wake: Callable[[], None]) -> Iterator[None]:
    """While the block is open, call `wake` from a thread for each notification, reconnecting as needed."""
    done = threading.Event()

    def listen() -> None:
        while not done.is_set():
            with suppress(psycopg.Error), closing(connect()) as connection:
                # A pooler would hand the listening session, and its notifications, to other clients.
                if connection.pooled:
                    return
                while not done.is_set():
                    _listen_until_renewal(connection, channel, wake, done)
            done.wait(1)

    threading.Thread(target=listen, name="mulligan-listener", daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _listen_until_renewal(
    connection: Connection, channel: str, wake: Callable[[], None], done: threading.Event
) -> None:
    # Repeating LISTEN detects a link that has gone silent.
    connection.give_up_at = time.monotonic() + _RENEW_INTERVAL / 2
    connection.command(f'LISTEN "{channel}"')
    wake()
    renew_at = time.monotonic() + _RENEW_INTERVAL
    while not done.is_set() and time.monotonic() < renew_at:
        if connection.is_notified_within(_STOP_CHECK_INTERVAL):
            wake()
