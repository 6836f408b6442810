"""Whether growth keeps its pace, or bends as a cache does while it fills."""

import math
from itertools import pairwise
from typing import Literal

import numpy as np

from leakmatrix.analysis import thresholds
from leakmatrix.analysis.series import excess_rises, floor_of, median_slope
from leakmatrix.store.curves import Series

Shape = Literal["level", "steady", "slowing", "uneven"]


def slowed_before(steps: Series, values: Series, start: int) -> bool:
    """Whether the window's pace is below that of either of the two stretches that lead up to it."""
    rate = median_slope(steps[start:], values[start:])
    firsts = np.searchsorted(steps, [steps[start] / 2, steps[start] / 4])
    stretches = [slice(first, start + 1) for first in firsts if start - first > 1]
    return any(rate < thresholds.STEADY_SHARE * median_slope(steps[part], values[part]) for part in stretches)


def slows_throughout(steps: Series, values: Series, start: int, noise: float) -> bool:
    """A cache of ever rarer keys loses a like share of its pace each time that the steps double."""
    edges = [*np.searchsorted(steps, [steps[start] / 4, steps[start] / 2]), start, len(steps) - 1]
    if min(np.diff(edges)) < 2:
        return False
    first, second, third = (median_slope(steps[a : b + 1], values[a : b + 1]) for a, b in pairwise(edges))
    if not 0 < third < thresholds.DOUBLING_SHARE * second < thresholds.DOUBLING_SHARE**2 * first:
        return False
    x, y = steps[start:], values[start:]
    if np.ptp(y - third * x) < (1 - third / second) * thresholds.SMALLEST_BOW * third * (x[-1] - x[0]):
        return False
    # Warm-up on top of a leak also slows, but less and less.
    is_lasting = third / second < math.sqrt(second / first)
    return is_lasting and bool((second - third) * (x[-1] - x[0]) > noise)


def shape_of_growth(x: Series, y: Series, swing: float, has_slowed: bool) -> Shape:
    floor = floor_of(y)
    first, middle, last = np.interp([x[0], (x[0] + x[-1]) / 2, x[-1]], x, floor)
    early, late = middle - first, last - middle
    if early < thresholds.UNEVEN_SHARE * late:
        return "uneven"
    # One stair more or less in either half says nothing about the trend.
    stair = max(0.0, float(excess_rises(x, floor).max()))
    if has_slowed:
        # It must show that it has stopped slowing, so noise counts against it.
        needed = (
            thresholds.STEADY_SHARE_AFTER_SLOWING * early
            + swing / 2
            - (min(stair, early / 2) if stair > thresholds.STAIR_IN_SWINGS * swing else 0)
        )
    else:
        needed = thresholds.STEADY_SHARE * early - min(stair + swing, early / 2)
    return "slowing" if late < needed or _ends_in_longest_stall(x, floor) else "steady"


def leaves_its_line(x: Series, y: Series) -> bool:
    """A buffer that filled just before the end: dead straight, and then level."""
    is_rising = np.diff(y) > thresholds.KNEE_PACE * (y[-1] - y[0]) / (x[-1] - x[0]) * np.diff(x)
    # The last interval that rose may hold the knee, so the line ends before it.
    end = len(x) - 1 - int(is_rising[::-1].argmax())
    if is_rising[-1] or end < 3:
        return False
    off_line = y - median_slope(x[:end], y[:end]) * x
    shortfall = off_line[:end].min() - off_line[-1]
    return bool(
        shortfall
        > max(
            thresholds.KNEE_SHORTFALL * (y[-1] - y[0]), thresholds.KNEE_IN_STRAYINGS * np.ptp(off_line[:end])
        )
    )


def _ends_in_longest_stall(x: Series, floor: Series) -> bool:
    pace = (floor[-1] - floor[0]) / (x[-1] - x[0])
    rising = np.flatnonzero(np.diff(floor) > thresholds.STALLED_PACE * pace * np.diff(x))
    stalls = np.diff(x[[0, *(rising + 1)]])
    return len(x) - 2 - rising[-1] >= 2 and bool(
        x[-1] - x[rising[-1] + 1] > thresholds.LONGEST_STALL_FACTOR * stalls.max()
    )
