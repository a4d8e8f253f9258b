"""Putting the jobs of several lanes in one start order, while reading only a little of each.

A *source* is a lane, or a part of one, and is known by its number. A *peek* reads its first jobs, down to some depth.
"""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

from mulligan._core.dispatch.lanes import StartPosition

PeekedJob = tuple[int, float, int, int]
"""A job's `StartPosition`, followed by its source."""

source_of = itemgetter(3)

_MARGIN = 1.25  # a peek reads so many times the jobs that its source is expected to give
_CHEAP_JOBS = 128  # reading so many costs less than a second statement


class Peeks(NamedTuple):
    """By source: how many of its jobs are read, and the most that a claim can use."""

    depths: dict[int, int]
    limits: Mapping[int, int]


class Merged(NamedTuple):
    """Jobs in start order. If `is_cut`, more may follow."""

    jobs: Sequence[PeekedJob]
    is_cut: bool


def even_peeks(limits: Mapping[int, int], wanted: int) -> Peeks:
    """Peeks that are deep enough if each source has as many of the next `wanted` jobs."""
    # One job more than a source gives shows that it has no other among them.
    depth = math.ceil(max(wanted * _MARGIN, _CHEAP_JOBS) / len(limits)) + 1
    return Peeks({source: min(limit, depth) for source, limit in limits.items()}, limits)


def deeper_peeks(jobs: Sequence[PeekedJob], peeks: Peeks, wanted: int) -> dict[int, int]:
    """New depths for the peeks that stopped among the first `wanted` of `jobs`, which are sorted.

    A source is expected to go on giving the share of the jobs that it has given so far.
    """
    depths = {}
    for last in _early_stops(jobs, peeks):
        source, place = source_of(last), bisect_right(jobs, last)
        if place < wanted:
            share = peeks.depths[source] / place
            depths[source] = min(peeks.limits[source], math.ceil(share * wanted * _MARGIN) + 1)
    return depths


def certain_part(jobs: Sequence[PeekedJob], peeks: Peeks, horizon: StartPosition | None = None) -> Merged:
    """The sorted `jobs`, up to where one that was not read could come next.

    That is at `horizon`, or after the last job of a peek that stopped early.
    """
    ends: list[PeekedJob] = list(_early_stops(jobs, peeks))
    if horizon is not None:
        ends.append((*horizon, 0))
    return Merged(jobs[: bisect_right(jobs, min(ends))], is_cut=True) if ends else Merged(jobs, is_cut=False)


def _early_stops(jobs: Sequence[PeekedJob], peeks: Peeks) -> Iterable[PeekedJob]:
    """The last job of each peek whose source may have more that the claim could use."""
    sources = list(map(source_of, jobs))
    last_jobs = dict(zip(sources, jobs, strict=True))
    depths, limits = peeks
    filled = [source for source, read in Counter(sources).items() if read == depths[source]]
    return [last_jobs[source] for source in filled if depths[source] < limits[source]]
