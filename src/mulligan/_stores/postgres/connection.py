"""A connection that gives up on time, even when the link goes silent.

This is the only file that relies on psycopg's internals: it overrides `wait`, and talks to libpq through `pgconn`.
Check it before raising the bound on psycopg's version in pyproject.toml.
"""

import math
import os
import select
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import psycopg
import psycopg.abc
from psycopg.adapt import Dumper, Transformer
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGresult

from mulligan._core.errors import ConfigurationError
from mulligan._core.failures.redaction import mask_url
from mulligan._stores.sql.database import Row

_DEFAULTS = {
    "application_name": "mulligan",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
}
_REPLAN_AFTER = 0.02  # a prepared statement that takes longer than this is planned again
_TIME_FOR_A_ROW = 0.00003  # added to that for each row that it returns
_MAX_PREPARED = 200
_LONGEST_WAIT = 86400.0
_HOST_LISTS = {"host": "PGHOST", "hostaddr": "PGHOSTADDR", "port": "PGPORT"}  # with libpq's environment variables

# For each list of hosts, the position in it of the one that was last connected to.
_last_connected: dict["_Hosts", int] = {}


class NoAnswer(psycopg.OperationalError):
    """The server did not answer in time."""


class BinaryArray(bytes):
    """An array in PostgreSQL's binary form. The statement casts it, which tells the server its type."""


class _BinaryArrayDumper(Dumper):
    """Has psycopg send a `BinaryArray` as it is."""

    format = Format.BINARY

    def dump(self, obj: BinaryArray) -> bytes:
        return obj


TYPE_OIDS = {"boolean": 16, "bytea": 17, "bigint": 20, "integer": 23, "float8": 701}
# The server infers the type of any other value.
_PARAMETER_TYPES = {bool: "boolean", bytes: "bytea", int: "bigint", float: "float8"}
_PARAMETER_OIDS = {python_type: TYPE_OIDS[kind] for python_type, kind in _PARAMETER_TYPES.items()}


def parse_url(url: str) -> dict[str, Any]:
    """The libpq settings that a URL stands for, over Mulligan's defaults."""
    try:
        settings = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        settings = None
    # An unescaped "@" or "/" in a password moves the rest of it into parts that error messages quote.
    parts = " ".join(str(value) for name, value in (settings or {}).items() if name in ("host", "port", "dbname"))
    if settings is None or "@" in parts.lstrip("@"):
        raise ConfigurationError(
            f"{mask_url(url)} is not a PostgreSQL URL; write postgresql://user:password@host:5432/database, "
            "with characters such as @ / ? % in the password percent-encoded, and only libpq's options"
        )
    # By default libpq takes the first host that answers, also a standby.
    if len(_hosts(settings)) > 1 and "PGTARGETSESSIONATTRS" not in os.environ:
        settings = {"target_session_attrs": "read-write", **settings}
    return _DEFAULTS | settings | {"client_encoding": "UTF8"}


class _Host(NamedTuple):
    """One entry of libpq's lists of hosts. A part that is not given is empty."""

    host: str
    hostaddr: str
    port: str


_Hosts = tuple[_Host, ...]


def _hosts(settings: Mapping[str, Any]) -> _Hosts:
    """The hosts to try. There are none if the lists do not match, which libpq reports."""
    names, addresses, ports = (
        str(settings.get(name) or os.environ.get(variable, "")).split(",") for name, variable in _HOST_LISTS.items()
    )
    count = max(len(names), len(addresses))
    names, addresses = (given * count if given == [""] else given for given in (names, addresses))
    ports = ports * count if len(ports) == 1 else ports
    return tuple(map(_Host, names, addresses, ports)) if len(names) == len(addresses) == len(ports) else ()


def _last_connected_first(hosts: _Hosts) -> dict[str, str]:
    """Settings that start with the host that last answered. A silent one before it would delay every connection."""
    start = _last_connected.get(hosts, 0)
    ordered = hosts[start:] + hosts[:start]
    lists = {name: [getattr(host, name) for host in ordered] for name in _Host._fields}
    return {name: ",".join(values) for name, values in lists.items() if any(values)}


class Connection(psycopg.Connection[Row]):
    """A psycopg connection in autocommit mode, on which every wait ends at `give_up_at`."""

    give_up_at = math.inf  # a monotonic time
    pooled = False  # whether a pooler such as PgBouncer is in between, so that no session state lasts
    _prepared_names: dict[tuple[str, tuple[int, ...]], bytes]  # by the statement's SQL and its parameters' types
    _poller: "select.poll"
    _row_loader: psycopg.abc.Transformer

    @classmethod
    def open(cls, settings: Mapping[str, Any], deadline: float, setup: str) -> "Connection":
        """Connect within `deadline` seconds. Unless `pooled`, run the statements of `setup`."""
        give_up_at = time.monotonic() + deadline
        hosts = _hosts(settings)
        settings = {"connect_timeout": max(2, int(deadline / max(1, len(hosts)))), **settings}
        if len(hosts) > 1:
            settings = {**settings, **_last_connected_first(hosts)}
        # PgBouncer before 1.21 cannot follow a prepared statement from one server connection to the next.
        try:
            connection = cls.connect(**settings, autocommit=True, prepare_threshold=None)
        except UnicodeError:
            raise psycopg.OperationalError("the host name is not valid") from None
        if len(hosts) > 1:
            _last_connected[hosts] = connection._position_in(hosts)
        connection.give_up_at = give_up_at
        connection._poller = select.poll()
        connection._prepared_names = {}
        connection._row_loader = Transformer()
        connection.adapters.register_dumper(BinaryArray, _BinaryArrayDumper)
        try:
            # A pooler makes up the process id that it tells its clients.
            connection.pooled = connection.rows("SELECT pg_backend_pid()")[0][0] != connection.info.backend_pid
            if not connection.pooled:
                connection.command(setup)
        except BaseException:
            connection.close()
            raise
        return connection

    def _position_in(self, hosts: _Hosts) -> int:
        for position, host in enumerate(hosts):
            if self.info.host in (host.host, host.hostaddr) and host.port in ("", str(self.info.port)):
                return position
        return 0

    def rows(self, sql: str, params: Mapping[str, Any] | None = None) -> list[Row]:
        """Run a statement, and return its rows if it has any."""
        cursor = self.execute(sql, params, binary=params is not None)
        return cursor.fetchall() if cursor.pgresult is not None and cursor.pgresult.nfields else []

    # The next three go to libpq directly, since a cursor costs more than the server takes to answer a short statement.

    def prepared_rows(self, sql: str, values: Row) -> list[Row]:
        """The rows of a statement with `$1` parameters. Those of a claim take longer to plan than to run."""
        started = time.monotonic()
        result = self._run_prepared(sql, values, tuple([_PARAMETER_OIDS.get(type(value), 0) for value in values]))
        count = result.ntuples
        # A plan that was made for an empty table may not suit a backlog.
        if time.monotonic() - started > _REPLAN_AFTER + count * _TIME_FOR_A_ROW and not self.pooled:
            self.command("DISCARD PLANS")
        if not count:
            return []
        self._row_loader.set_pgresult(result)
        rows: list[Row] = self._row_loader.load_rows(0, count, tuple)
        self._row_loader.set_pgresult(None)
        return rows

    def fetch_int(self, sql: str, values: Row) -> int:
        """The bigint that a statement with `$1` parameters returns first."""
        return int.from_bytes(self._run_prepared(sql, values, ()).get_value(0, 0) or b"", signed=True)

    def command(self, sql: str) -> None:
        """Run statements that have no parameters and return no rows."""
        self.pgconn.send_query(sql.encode())
        self._read_result()

    def _run_prepared(self, sql: str, values: Row, types: tuple[int, ...]) -> PGresult:
        """Returns the result in binary form. Behind a pooler, nothing is prepared."""
        data = [value if value is None or isinstance(value, bytes) else str(value).encode() for value in values]
        formats = [isinstance(value, bytes) for value in values]
        name = self._prepared_names.get((sql, types))
        if name is None and (self.pooled or len(self._prepared_names) >= _MAX_PREPARED):
            self.pgconn.send_query_params(sql.encode(), data, types or None, formats, Format.BINARY)
            return self._read_result()
        if name is None:
            name = b"m%d" % len(self._prepared_names)
            self.pgconn.send_prepare(name, sql.encode(), types or None)
            self._read_result()
            self._prepared_names[sql, types] = name
        self.pgconn.send_query_prepared(name, data, formats, Format.BINARY)
        return self._read_result()

    def _read_result(self) -> PGresult:
        """Send what is buffered, wait for all the results, and return the last."""
        pgconn = self.pgconn
        results: list[PGresult] = []
        while pgconn.flush():
            self._wait_for_socket(select.POLLIN | select.POLLOUT)
        while True:
            while pgconn.is_busy():
                self._wait_for_socket(select.POLLIN)
            if (result := pgconn.get_result()) is None:
                return results[-1]
            if result.status == ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)
            results.append(result)

    def recover(self) -> None:
        """Make the connection usable after `command` or `fetch_int` has raised for a statement."""
        while self.pgconn.is_busy():
            self._wait_for_socket(select.POLLIN)
        self.pgconn.get_result()
        if self.pooled:
            self.command("ROLLBACK")

    def _wait_for_socket(self, events: int) -> None:
        if not self._poll(events, min(self.give_up_at - time.monotonic(), _LONGEST_WAIT)):
            raise NoAnswer
        self.pgconn.consume_input()

    def _poll(self, events: int, seconds: float) -> bool:
        self._poller.register(self.pgconn.socket, events)
        return bool(self._poller.poll(max(0.0, seconds) * 1000))

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        return super().wait(self._with_deadline(gen), *args, **kwargs)

    def _with_deadline(self, steps: Any) -> Any:
        """Wrap one of psycopg's operations. It is resumed ten times a second, which is the chance to abandon it."""
        try:
            wanted = next(steps)
            while True:
                ready = yield wanted
                if not ready and time.monotonic() > self.give_up_at:
                    steps.close()
                    raise NoAnswer
                wanted = steps.send(ready)
        except StopIteration as done:
            return done.value

    def is_notified_within(self, seconds: float) -> bool:
        """Wait until the server sends something, and return whether any notifications have come."""
        if self._poll(select.POLLIN, seconds):
            self.pgconn.consume_input()
        # All are taken, or libpq would keep the others.
        notifications = list(iter(self.pgconn.notifies, None))
        return bool(notifications)

    def was_dropped(self) -> bool:
        """Whether the server has hung up. Only then does an idle connection have something to read."""
        return self._poll(select.POLLIN, 0)
