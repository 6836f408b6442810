"""The rate of growth behind a pool or a container, which takes its memory in a few large stairs."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from leakmatrix.analysis import thresholds
from leakmatrix.analysis.series import floor_of, median
from leakmatrix.store.curves import Series


class Stairs(Struct, frozen=True):
    rate: float
    interval: tuple[float, float]
    first_step: float
    last_step: float


def read_stairs(steps: Series, values: Series, smallest: float) -> Stairs | None:
    """A pool takes more when what it took is used up, so the rate is a stair's height over its duration."""
    rises = np.diff(floor_of(values))
    # The first step is all set-up.
    taken = [index for index in np.flatnonzero(rises >= smallest) if index > 0][-thresholds.STAIRS - 1 :]
    if len(taken) <= thresholds.STAIRS:
        return None
    # Each stair came at some point between two samples.
    heights, earliest, latest = rises[taken], steps[taken], steps[np.add(taken, 1)]
    times = (earliest + latest) / 2
    rates = heights[:-1] / np.diff(times)
    used = float(heights[:-1].sum())
    rate = used / float(times[-1] - times[0])
    is_overdue = steps[-1] - latest[-1] > thresholds.RATE_SPREAD * heights[-1] / rate
    if is_overdue or rates.max() > thresholds.RATE_SPREAD * rates.min() or latest[-1] < steps[-1] / 2:
        return None
    interval = used / float(latest[-1] - earliest[0]), used / float(earliest[-1] - latest[0])
    return Stairs(rate, interval, float(earliest[0]), float(latest[-1]))


def find_staircase(steps: Series, values: Series, resolution: float) -> Stairs | None:
    """Stairs in a series that need not have any: they hold most of its growth, and span much of it."""
    # From the top, since a small fall would otherwise be taken off the stair before it.
    top = np.maximum.accumulate(values)
    rises = np.diff(top)
    highest = float(rises[steps[1:] > steps[-1] / 2].max())
    height = thresholds.LOWEST_STAIR * highest
    stairs = read_stairs(steps, top, height) if highest > resolution else None
    if stairs is None or stairs.first_step > thresholds.LATEST_FIRST_STAIR * steps[-1]:
        return None
    since = rises[steps[:-1] >= stairs.first_step]
    has_treads = len(since) >= thresholds.SAMPLES_TO_A_STAIR * (thresholds.STAIRS + 1)
    return (
        stairs
        if has_treads and since[since >= height].sum() > thresholds.STAIRS_SHARE * since.sum()
        else None
    )


def find_stairs_on_a_slope(steps: Series, values: Series, resolution: float) -> Stairs | None:
    """A dict's entries grow in a line, and its table in stairs that a fitted line passes under."""
    late = steps[1:] > steps[-1] / 2
    slope = median((np.diff(values) / np.diff(steps))[late])
    stairs = find_staircase(steps, values - slope * steps, resolution)
    if stairs is None:
        return None
    low, high = stairs.interval
    return replace(stairs, rate=slope + stairs.rate, interval=(slope + low, slope + high))
