"""The outcomes and progress that wait to be saved, and saving them in batches."""

import threading
import time
from collections.abc import Callable

from mulligan._contracts.queue import Claim, ProgressUpdate, Settlement, settlement_sizes
from mulligan._core.dispatch.batches import count_within
from mulligan._core.dispatch.prefetch import MAX_PREFETCH
from mulligan._core.errors import StoreError
from mulligan._worker.batch_sizer import BatchSizer
from mulligan._worker.settler import SavedBatch, Settler

_MAX_BATCH = 2 * MAX_PREFETCH
_MANY_OUTCOMES = 32
_LATE_SAVE = 0.25  # a save is late once an outcome has waited for this many seconds
_ROW_BYTES = 100  # counted for each item of a batch, so that a batch of small ones can shrink too

_ClaimKey = tuple[int, int]
"""A job's id and its claim's token."""


class SaveBuffer:
    """Keeps each outcome and progress update until the store has it. Any thread may add, and one at a time saves.

    `on_saved` is called with each saved batch of outcomes, just before they leave the buffer.
    """

    def __init__(self, settler: Settler, on_saved: Callable[[SavedBatch], None]) -> None:
        self._settler = settler
        self._on_saved = on_saved
        self._outcome_sizer = BatchSizer()
        self._progress_sizer = BatchSizer()
        self._lock = threading.Lock()
        self._outcomes: list[Settlement] = []
        self._progress: dict[_ClaimKey, ProgressUpdate] = {}

    @property
    def has_outcomes(self) -> bool:
        return bool(self._outcomes)

    @property
    def is_empty(self) -> bool:
        return not (self._outcomes or self._progress)

    def claims(self) -> list[Claim]:
        """The claims that the outcomes belong to."""
        with self._lock:
            return [claim for claim, _ in self._outcomes]

    def keeps_up_with_backlog(self) -> bool:
        """Whether there are many outcomes, but no more than one save takes, and none has waited long."""
        with self._lock:
            if not _MANY_OUTCOMES <= len(self._outcomes) <= _MAX_BATCH:
                return False
            _, oldest = self._outcomes[0]
        return time.monotonic() - oldest.finished < _LATE_SAVE

    def add(self, settlements: list[Settlement], progress: list[ProgressUpdate]) -> None:
        with self._lock:
            self._outcomes += settlements
            self._merge(progress)

    def _merge(self, progress: list[ProgressUpdate]) -> None:
        """Keep one update for each claim, with its latest progress and its latest checkpoint."""
        for update in progress:
            merged = self._progress.setdefault((update.id, update.token), update)
            merged.progress = update.progress or merged.progress
            merged.checkpoint = update.checkpoint or merged.checkpoint

    def save(self) -> bool:
        """Save all progress, and one batch of outcomes. Returns False if outcomes were left for another batch.

        What is not saved stays in the buffer, so after an error the next call tries it again.
        """
        with self._lock:
            # Taken together, since an outcome ends the claim that its job's last checkpoint needs.
            progress = list(self._progress.values())
            self._progress = {}
            waiting = len(self._outcomes)
        if progress:
            self._save_progress(progress)
        return not waiting or self._save_outcomes(self._outcomes[: min(waiting, _MAX_BATCH)]) == waiting

    def _save_outcomes(self, settlements: list[Settlement]) -> int:
        """Save as many of the first ones as fit in a batch, and return their number."""
        # The claim counts too, as the store copies a job's data when the job ends.
        sizes = [_ROW_BYTES + size for size in settlement_sizes(settlements)]
        count = count_within(sizes, self._outcome_sizer.max_bytes)
        with self._outcome_sizer.measuring(sum(sizes[:count])):
            for saved in self._settler.save_outcomes(settlements[:count]):
                self._on_saved(saved)
                with self._lock:
                    del self._outcomes[: len(saved.submitted)]
        return count

    def _save_progress(self, updates: list[ProgressUpdate]) -> None:
        try:
            while updates:
                sizes = [_ROW_BYTES + update.size for update in updates]
                count = count_within(sizes, self._progress_sizer.max_bytes)
                with self._progress_sizer.measuring(sum(sizes[:count])):
                    self._settler.save_progress(updates[:count])
                del updates[:count]
        except StoreError:
            with self._lock:
                newer = self._progress.values()
                self._progress = {}
                self._merge([*updates, *newer])
            raise
