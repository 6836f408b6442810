"""Arithmetic on one series of samples."""

import math

import numpy as np

from leakmatrix.analysis import thresholds
from leakmatrix.store.curves import Series

# Student's t for a two-sided 95% interval, from 1 degree of freedom on.
T_QUANTILES = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23)


def window_start(steps: Series, share: float) -> int | None:
    """The index that begins the last `share` of the steps, or None if too few samples follow it."""
    start = int(np.searchsorted(steps, steps[-1] * (1 - share), side="right")) - 1
    # Costly samples are far apart, and the window may reach back for one more.
    start -= len(steps) - start == thresholds.FEWEST_SAMPLES - 1
    return start if start > 0 and len(steps) - start >= thresholds.FEWEST_SAMPLES else None


def median(values: Series) -> float:
    """NumPy's own imports its masked arrays, which takes longer than judging a curve does."""
    ordered = np.sort(values)
    if len(ordered) == 0 or np.isnan(ordered[-1]):
        return math.nan
    return float(ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


def late_level(steps: Series, values: Series) -> float:
    """The median over the last quarter of the steps."""
    return median(values[steps >= (1 - thresholds.LAST_QUARTER) * steps[-1]])


def median_slope(steps: Series, values: Series) -> float:
    """Theil and Sen's estimator, which a few stray samples do not move."""
    before, after = np.triu_indices(len(steps), k=1)
    return median((values[after] - values[before]) / (steps[after] - steps[before]))


def floor_of(values: Series) -> Series:
    """At each sample, the memory that is never given back afterwards."""
    return np.minimum.accumulate(values[::-1])[::-1]


def largest_fall(values: Series) -> float:
    return float((np.maximum.accumulate(values) - values).max())


def excess_rises(steps: Series, values: Series) -> Series:
    """What each interval gained beyond the typical interval's pace."""
    excess: Series = np.diff(values) - median(np.diff(values) / np.diff(steps)) * np.diff(steps)
    return excess


def standard_error(values: Series) -> float:
    return float(values.std(ddof=1)) / math.sqrt(len(values))


def t_quantile(freedom: int) -> float:
    return T_QUANTILES[min(freedom, len(T_QUANTILES)) - 1]


def margin_of_mean(values: Series) -> float:
    """Half of a 95% interval, for values that are independent of each other."""
    return t_quantile(len(values) - 1) * standard_error(values)


def without_spikes(values: Series) -> Series:
    """A sample above both its neighbours comes down to the higher of them."""
    calmed = values.copy()
    calmed[1:-1] = np.minimum(values[1:-1], np.maximum(values[:-2], values[2:]))
    return calmed
