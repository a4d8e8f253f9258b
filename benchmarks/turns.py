"""Two trials that run side by side and take short turns, so that a change in the machine's speed affects both."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO, TypeVar

_VARIABLE = "BENCHMARK_TURNS"  # a trial's own named pipe, and the other's; a byte in one gives its trial the turn

T = TypeVar("T")


@contextmanager
def environments() -> Iterator[list[dict[str, str]]]:
    """The environment variables for the trial that goes first, and for the other."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="turns-"))
        paths = [f"{folder}/first", f"{folder}/second"]
        for path in paths:
            os.mkfifo(path)
        # A pipe keeps its byte only while somebody has it open.
        first, _ = (stack.enter_context(_open(path)) for path in paths)
        first.write(b".")
        yield [{_VARIABLE: os.pathsep.join(paths)}, {_VARIABLE: os.pathsep.join(reversed(paths))}]


def each_in_turn(items: Iterable[T]) -> Iterator[T]:
    """Yield each item while the other trial waits. That one must have as many. With no other, there is no waiting."""
    if _VARIABLE not in os.environ:
        yield from items
        return
    own_path, other_path = os.environ[_VARIABLE].split(os.pathsep)
    with _open(own_path) as own, _open(other_path) as other:
        # An empty turn at each end keeps the other trial's start and its final checks out of the timed ones.
        for turn in [(), *((item,) for item in items), ()]:
            own.read(1)
            yield from turn
            other.write(b".")


def _open(path: str) -> BinaryIO:
    return open(path, "r+b", buffering=0)
