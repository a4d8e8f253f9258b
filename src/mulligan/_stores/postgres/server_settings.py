"""The server's settings for each kind of transaction.

A connection has those of a durable one, so that a statement which runs alone has them too. Behind a pooler it can keep
none, and each transaction sets them all.
"""

from functools import lru_cache

from mulligan._stores.sql.database import Mode

_SCANS_AND_JOINS = ("enable_seqscan", "enable_bitmapscan", "enable_hashjoin", "enable_mergejoin")


def _settings(mode: Mode, deadline: float) -> dict[str, str]:
    # A queue's statistics are always out of date, and one sequential scan of a backlog costs more than they ever save.
    settings = dict.fromkeys(_SCANS_AND_JOINS, "DEFAULT" if mode == "read" else "off")
    settings["jit"] = "off"
    # The server gives up too, so a frozen or cut-off client cannot hold its locks.
    settings["statement_timeout"] = settings["idle_in_transaction_session_timeout"] = str(int(deadline * 1000))
    if mode == "write":
        settings["synchronous_commit"] = "off"
    return settings


def for_connection(deadline: float) -> str:
    """The statements that set up a connection which has no pooler in between."""
    return "; ".join(f"SET {name} = {value}" for name, value in _settings("durable", deadline).items())


@lru_cache(maxsize=64)
def begin(mode: Mode, deadline: float, connection_deadline: float | None) -> str:
    """The statements that start a transaction. `connection_deadline` is what `for_connection` was given, if it ran."""
    in_effect = {} if connection_deadline is None else _settings("durable", connection_deadline)
    changed = {name: value for name, value in _settings(mode, deadline).items() if in_effect.get(name) != value}
    level = "REPEATABLE READ READ ONLY" if mode in ("read", "seek") else "READ COMMITTED"
    return f"BEGIN ISOLATION LEVEL {level}" + "".join(
        f"; SET LOCAL {name} = {value}" for name, value in changed.items()
    )
