"""Sending the columns of a batch as one parameter each.

psycopg adapts a list one element at a time, in Python. These forms cost a tenth of that.
"""

from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

import msgspec

from mulligan._stores.postgres.connection import ByteaArray

_NULL_LENGTH = -1
_PLACE = "width_bucket(j.id, CAST(:c0 AS bigint[]))"  # a binary search

_encode = msgspec.json.Encoder().encode


def numbers(values: Sequence[float | None]) -> str:
    return f"{{{_encode(values)[1:-1].decode()}}}"


def texts(values: Sequence[str | None]) -> str:
    quoted = {text: "NULL" if text is None else _quoted(text) for text in set(values)}
    return f"{{{','.join(map(quoted.__getitem__, values))}}}"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


@lru_cache(maxsize=64)
def writers(columns: str) -> list[Callable[[Any], object]]:
    """For each column, the function that makes an array of its values."""
    by_type: dict[str, Callable[[Any], object]] = {"text": texts, "bytea": ByteaArray.of}
    return [by_type.get(column.split()[1], numbers) for column in columns.split(",")]


def lookups(columns: str, constant: Collection[int]) -> dict[str, str]:
    """By name, SQL for a batch's values for the row `j`. The first column has the ids, and is for `j.id = ...`.

    A statement that has these in place of a join can have only one plan, whatever the sizes of the table and the batch.
    """
    (id_name, _), *others = (column.split() for column in columns.split(","))
    found = {id_name: "ANY(CAST(:c0 AS bigint[]))"}
    for position, (name, kind) in enumerate(others, 1):
        if position in constant:
            found[name] = f"CAST(:c{position} AS {kind})"
        elif kind in ("text", "bytea"):
            # To find an element of such an array, PostgreSQL would step through all those before it.
            start, length = (f"(CAST(:{part}{position} AS integer[]))[{_PLACE}]" for part in ("starts", "lengths"))
            piece = f"substr(CAST(:c{position} AS bytea), {start}, nullif({length}, {_NULL_LENGTH}))"
            found[name] = piece if kind == "bytea" else f"convert_from({piece}, 'UTF8')"
        else:
            found[name] = f"(CAST(:c{position} AS {kind}[]))[{_PLACE}]"
    return found


def lookup_parameters(columns: str, by_column: Sequence[Sequence[Any]], constant: Collection[int]) -> dict[str, Any]:
    """The parameters of `lookups`."""
    ids = by_column[0]
    by_id = sorted(range(len(ids)), key=ids.__getitem__)
    params: dict[str, Any] = {}
    for position, (write, values) in enumerate(zip(writers(columns), by_column, strict=True)):
        if position and position in constant:
            params[f"c{position}"] = values[0]
            continue
        ordered = list(map(values.__getitem__, by_id))
        if write is numbers:
            params[f"c{position}"] = numbers(ordered)
            continue
        pieces = [piece.encode() if isinstance(piece, str) else piece for piece in ordered]
        lengths = [_NULL_LENGTH if piece is None else len(piece) for piece in pieces]
        params[f"c{position}"] = b"".join(filter(None, pieces))
        params[f"starts{position}"] = numbers(list(accumulate([max(length, 0) for length in lengths], initial=1)))
        params[f"lengths{position}"] = numbers(lengths)
    return params
