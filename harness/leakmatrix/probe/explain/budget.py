"""Shares out the trial's time, so that the findings are sent before --timeout ends it."""

from time import monotonic
from typing import NamedTuple

# The supervisor's clock started before ours.
USABLE_SHARE = 0.95
LONGEST_WALK_SECONDS = 30.0


class Allowance(NamedTuple):
    seconds: float
    # What to call it when it is used up.
    limit: str


class Budget:
    def __init__(self, timeout: float) -> None:
        self._deadline = monotonic() + USABLE_SHARE * timeout
        self._reserve = 0.0

    @property
    def left(self) -> float:
        return max(0.0, self._deadline - monotonic())

    def reserve(self, seconds: float) -> None:
        """The script may run until only this much is left."""
        self._reserve = seconds

    def is_short(self) -> bool:
        return self._deadline - monotonic() <= self._reserve

    def for_walk(self, share: float) -> Allowance:
        return min(Allowance(share * self.left, "timeout"), Allowance(LONGEST_WALK_SECONDS, "walk_time"))
