"""Sending the columns of a batch as one parameter each.

psycopg adapts a list one element at a time, in Python. These forms cost a tenth of that.
"""

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from mulligan._stores.postgres.connection import TYPE_OIDS, BinaryArray
from mulligan._stores.sql.database import types_by_name

_NULL_ELEMENT = (-1).to_bytes(4, signed=True)
_STRUCT_CODES = {"bigint": "q", "integer": "i", "float8": "d"}

_encode = msgspec.json.Encoder().encode


def numbers(values: Sequence[float | None]) -> str:
    return f"{{{_encode(values)[1:-1].decode()}}}"


def binary_numbers(kind: str, values: Sequence[float]) -> BinaryArray:
    """An array with no nulls, which the server reads faster than one from `numbers`."""
    code = _STRUCT_CODES[kind]
    sizes_and_values: list[float] = [struct.calcsize(code)] * (2 * len(values))
    sizes_and_values[1::2] = values
    return _binary(kind, len(values), struct.pack(">" + f"i{code}" * len(values), *sizes_and_values))


def floats(values: Sequence[Any]) -> str | BinaryArray:
    return numbers(values) if None in values else binary_numbers("float8", values)


def byte_strings(values: Sequence[bytes | None]) -> BinaryArray:
    """A `bytea[]`. As text it would be twice as long, and the server would parse it twice."""
    elements = [_NULL_ELEMENT if data is None else len(data).to_bytes(4) + data for data in values]
    return _binary("bytea", len(values), b"".join(elements))


def _binary(kind: str, count: int, elements: bytes) -> BinaryArray:
    # One dimension, which may have nulls, and whose first index is 1.
    return BinaryArray(struct.pack(">5i", 1, True, TYPE_OIDS[kind], count, 1) + elements)


def texts(values: Sequence[str | None]) -> str:
    quoted = {text: "NULL" if text is None else _quoted(text) for text in set(values)}
    return f"{{{','.join(map(quoted.__getitem__, values))}}}"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


@lru_cache(maxsize=64)
def writers(columns: str) -> list[Callable[[Any], object]]:
    """For each column, the function that makes an array of its values."""
    by_type: dict[str, Callable[[Any], object]] = {"text": texts, "bytea": byte_strings, "float8": floats}
    return [by_type.get(kind, numbers) for kind in types_by_name(columns).values()]
