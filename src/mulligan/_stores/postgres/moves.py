"""The statement of `Session.move`, and its parameters.

It has no join with its batch. Each row `j` looks up its values in arrays, so the statement can have only one plan,
whatever the sizes of the table and the batch.
"""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

from mulligan._stores.postgres import arrays
from mulligan._stores.sql.database import types_by_name

_NULL_LENGTH = -1
_VARIABLE_LENGTH = ("text", "bytea")
_MAX_SPAN = 3  # ids are dense if their range is no more than so many times their number
_IDS = "CAST(:c0 AS bigint[])"


def are_dense(ids: Sequence[int]) -> bool:
    """Whether reading the whole range of the ids is quicker than a seek for each. It is for a backlog's."""
    return max(ids) - min(ids) < _MAX_SPAN * len(ids)


@lru_cache(maxsize=256)
def statement(
    source: str,
    target: str,
    columns: tuple[tuple[str, str], ...],
    where: str,
    batch: str,
    constant: frozenset[int],
    *,
    by_range: bool,
) -> str:
    """A WITH clause, in which `moved` has the moved rows. The columns in `constant` are sent as one value each."""
    returned = ", ".join(f"{value} AS {name}" for name, value in columns)
    names = ", ".join(name for name, _ in columns)
    if by_range:
        # The subqueries hide the values from the planner, which would plan the statement anew for each range.
        where = f"j.id BETWEEN (SELECT :first) AND (SELECT :last) AND {where}"
    sql = f"""WITH moved AS (DELETE FROM mulligan.{source} j WHERE {where} RETURNING {returned}),
                   copied AS (INSERT INTO mulligan.{target} ({names}) SELECT * FROM moved)"""
    lookups = _lookups(batch, constant, by_range=by_range)
    return re.sub(r"\br\.(\w+)", lambda match: lookups[match[1]], sql)


def _lookups(batch: str, constant: Collection[int], *, by_range: bool) -> dict[str, str]:
    """By name, SQL for the batch's values for the row `j`. That of the first column is for `j.id = ...`."""
    (id_name, _), *others = types_by_name(batch).items()
    # Without a range, the place in the arrays takes a binary search.
    place = "j.id - :first + 1" if by_range else f"width_bucket(j.id, {_IDS})"
    found = {id_name: f"({_IDS})[{place}]" if by_range else f"ANY({_IDS})"}
    for position, (name, kind) in enumerate(others, 1):
        if position in constant:
            found[name] = f"CAST(:c{position} AS {kind})"
        elif kind not in _VARIABLE_LENGTH:
            found[name] = f"(CAST(:c{position} AS {kind}[]))[{place}]"
        else:
            # To find an element of a text or bytea array, PostgreSQL would step through all those before it.
            start, length = (f"(CAST(:{part}{position} AS integer[]))[{place}]" for part in ("starts", "lengths"))
            piece = f"substr(CAST(:c{position} AS bytea), {start}, nullif({length}, {_NULL_LENGTH}))"
            found[name] = piece if kind == "bytea" else f"convert_from({piece}, 'UTF8')"
    return found


def parameters(
    batch: str, by_column: Sequence[Sequence[Any]], constant: Collection[int], *, by_range: bool
) -> dict[str, Any]:
    """The batch's values, in the order of their ids. With `by_range`, an id that it lacks has zeros and nulls."""
    ids = by_column[0]
    first, last = min(ids), max(ids)
    if by_range:
        missing_row = len(ids)  # the one that is added to each column below
        row_numbers = [missing_row] * (last - first + 1)
        for number, job in enumerate(ids):
            row_numbers[job - first] = number
    else:
        row_numbers = sorted(range(len(ids)), key=ids.__getitem__)

    params: dict[str, Any] = {"first": first, "last": last}
    for position, (kind, values) in enumerate(zip(types_by_name(batch).values(), by_column, strict=True)):
        if position and position in constant:
            params[f"c{position}"] = values[0]
        elif kind not in _VARIABLE_LENGTH:
            params[f"c{position}"] = arrays.binary_numbers(kind, _picked([*values, 0], row_numbers))
        else:
            params |= _joined_pieces(position, _picked([*values, None], row_numbers))
    return params


def _picked(values: Sequence[Any], places: Sequence[int]) -> list[Any]:
    return [values[place] for place in places]


def _joined_pieces(position: int, values: Sequence[str | bytes | None]) -> dict[str, bytes]:
    """The parameters for a text or bytea column: all its values as one, and where each starts and how long it is."""
    pieces = [piece.encode() if isinstance(piece, str) else piece for piece in values]
    lengths = [_NULL_LENGTH if piece is None else len(piece) for piece in pieces]
    starts = list(accumulate([max(length, 0) for length in lengths], initial=1))
    return {
        f"c{position}": b"".join(filter(None, pieces)),
        f"starts{position}": arrays.binary_numbers("integer", starts),
        f"lengths{position}": arrays.binary_numbers("integer", lengths),
    }
