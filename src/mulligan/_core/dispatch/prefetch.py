"""How many jobs to claim beyond the free slots."""

import math
from collections.abc import Sequence
from typing import NamedTuple

HORIZON = 0.06
SHORT_JOB = 0.025
MEDIUM_JOB = 0.2
FEW_MEDIUM_JOBS = 50  # within the horizon; up to this rate, a free slot loses little by waiting for a claim
MAX_PREFETCH = 2_000
MAX_PREFETCH_BYTES = 16 << 20

_MAX_GROWTH = 6
_FEWEST_TO_GROW = 5  # one or two short jobs are no sign that more follow


class RecentThroughput(NamedTuple):
    """The jobs of some length that finished within about the last `HORIZON` seconds.

    As many again will start as soon.
    """

    jobs: float = 0.0
    payload_bytes: float = 0.0  # of their arguments and their results
    seconds: float = 0.0  # that they ran for
    at: float = 0.0

    def after(self, ran: Sequence[tuple[float, int]], now: float) -> "RecentThroughput":
        """The throughput once more jobs have finished, each given with its seconds and its payload bytes."""
        decay = self._decay(now)
        seconds, sizes = zip(*ran, strict=True) if ran else ((), ())
        return RecentThroughput(
            self.jobs * decay + len(ran),
            self.payload_bytes * decay + sum(sizes),
            self.seconds * decay + sum(seconds),
            now,
        )

    def prefetch_count(self, now: float, most: int) -> int:
        """How many jobs to claim beyond the free slots."""
        if not self.payload_bytes:
            return 0
        decay = self._decay(now)
        # Jobs that took a small part of the horizon were held back by the claims, and not by the children.
        growth = min(max(HORIZON / max(self.seconds * decay, 1e-9), 1.0), _MAX_GROWTH)
        if self.jobs * decay < _FEWEST_TO_GROW:
            growth = 1.0
        jobs_that_fit = MAX_PREFETCH_BYTES * self.jobs / self.payload_bytes
        return int(min(self.jobs * decay * growth, jobs_that_fit, most))

    def _decay(self, now: float) -> float:
        return math.exp((self.at - now) / HORIZON) if now > self.at else 1.0


class PrefetchEstimate(NamedTuple):
    """How many jobs to claim ahead. Short jobs always count, and medium ones only where very many end.

    Longer jobs are never claimed ahead, so that they spread over the workers.
    """

    short: RecentThroughput = RecentThroughput()
    medium: RecentThroughput = RecentThroughput()

    def after(self, ran: Sequence[tuple[float, int]], now: float) -> "PrefetchEstimate":
        """`ran` has the seconds and the payload bytes of each job that has just finished."""
        short = [job for job in ran if job[0] < SHORT_JOB]
        medium = [] if len(short) == len(ran) else [job for job in ran if SHORT_JOB <= job[0] < MEDIUM_JOB]
        return PrefetchEstimate(self.short.after(short, now), self.medium.after(medium, now))

    def jobs(self, now: float, most: int) -> int:
        medium = self.medium.prefetch_count(now, most + FEW_MEDIUM_JOBS) - FEW_MEDIUM_JOBS
        return min(most, self.short.prefetch_count(now, most) + max(0, medium))
