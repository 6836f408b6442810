"""The rate of growth behind a memory pool, which takes from the driver in ever larger stairs."""

from dataclasses import dataclass

import numpy as np

from leakmatrix.analysis.trend import Series, floor_of

# Three stairs used up in a row, at rates no further apart than sampling can make them.
STAIRS = 3
RATE_SPREAD = 1.6


@dataclass(frozen=True)
class Stairs:
    rate: float
    interval: tuple[float, float]
    first_step: int
    last_step: int


def read_stairs(steps: Series, values: Series, smallest: float) -> Stairs | None:
    """A pool takes a new stair when the last is used up, so a stair over its length is the rate."""
    rises = np.diff(floor_of(values))
    # The first step is all set-up.
    taken = [index for index in np.flatnonzero(rises >= smallest) if index > 0][-STAIRS - 1 :]
    if len(taken) <= STAIRS:
        return None
    # Each stair came at some point between two samples.
    heights, earliest, latest = rises[taken], steps[taken], steps[np.add(taken, 1)]
    times = (earliest + latest) / 2
    rates = heights[:-1] / np.diff(times)
    used = float(heights[:-1].sum())
    rate = used / float(times[-1] - times[0])
    is_overdue = steps[-1] - latest[-1] > RATE_SPREAD * heights[-1] / rate
    if is_overdue or rates.max() > RATE_SPREAD * rates.min() or latest[-1] < steps[-1] / 2:
        return None
    interval = used / float(latest[-1] - earliest[0]), used / float(earliest[-1] - latest[0])
    return Stairs(rate, interval, int(earliest[0]), int(latest[-1]))
