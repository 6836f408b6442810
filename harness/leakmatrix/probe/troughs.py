"""Finds the steps at which a sawtooth falls. Samples there show its floor, which others hit only by luck."""

import time
from typing import Callable

# After a trough, the search rests for this share of the steps so far.
REST = 1 / 24
# It may take this share of the loop's time, and more in a loop that has only just begun.
TIME_SHARE, FREE_SECONDS = 0.01, 0.03
# A fall counts if it is this share of the largest that the samples have shown.
FALL_SHARE = 1 / 2


class TroughSearch:
    def __init__(self, read: Callable[[], int]) -> None:
        self._read = read
        self._last = 0
        self._cost = 0.0
        # The step at which to look next.
        self.due = 0

    def has_fallen(self, step: int, largest_fall: int, loop_seconds: float) -> bool:
        began = time.perf_counter()
        live, last = self._read(), self._last
        # The lowest of late, since the machine can hold up any one reading.
        self._cost = min(time.perf_counter() - began, 1.05 * self._cost or 1)
        has_fallen = live < last - FALL_SHARE * largest_fall
        affordable = (TIME_SHARE * loop_seconds + FREE_SECONDS) / max(step, 1)
        self.due = step + 1 + int(REST * step if has_fallen else self._cost / affordable)
        self._last = 0 if has_fallen else live
        return has_fallen

    def forget(self) -> None:
        """What a sample's own collection frees is no fall of the script's."""
        self._last = self._last and self._read()
