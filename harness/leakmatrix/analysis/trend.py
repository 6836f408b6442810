"""The shape of one series: level, rising steadily, or something in between."""

from dataclasses import dataclass, replace

import numpy as np

from leakmatrix.analysis.bends import Shape, leaves_its_line, shape_of_growth, slowed_before, slows_throughout
from leakmatrix.analysis.noise import look_beneath, rises_too_often
from leakmatrix.analysis.series import (
    FEWEST_SAMPLES,
    excess_rises,
    largest_fall,
    margin_of_mean,
    median_slope,
    without_spikes,
)
from leakmatrix.analysis.stairs import find_staircase, find_stairs_on_a_slope
from leakmatrix.runs.curves import Series

# The size and step of one rise.
Jump = tuple[float, float]

# One interval that holds this share of the growth is a jump, not part of the trend.
JUMP_SHARE = 0.45
LONE_JUMP_SHARE = 0.1
# Growth must exceed the series' own falls by this factor to be read from its floor...
SWING_MARGIN = 1.5
# ...and by this one for the floor alone to give its shape.
QUIET_MARGIN = 12
INTERVAL_BLOCKS = 4


@dataclass(frozen=True)
class Trend:
    shape: Shape
    rate: float
    interval: tuple[float, float]
    first_step: float
    last_step: float
    # What never came back, and how much of that could have been missed.
    growth: float
    resolution: float
    # How far the samples stray from the fitted line.
    straying: float
    # Left out of everything above.
    jump: Jump | None
    # Steady by a test that allows for its straying.
    is_proven: bool = False

    @property
    def span(self) -> float:
        return self.last_step - self.first_step


def fit_trend(steps: Series, values: Series, start: int, smallest: float) -> Trend:
    """Describe the series from index `start` on. Growth up to `smallest` counts as none."""
    steps, values = _without_stray_end(steps, values)
    values = without_spikes(values)
    start = max(0, min(start, len(steps) - FEWEST_SAMPLES))
    # What came just before the window shows what a rise inside it may amount to.
    earlier = int(np.searchsorted(steps, steps[start] / 2))
    swing = largest_fall(values[earlier:])
    resolution = max(smallest, SWING_MARGIN * swing)
    staircase = find_staircase(steps, values, resolution)
    resizes = find_stairs_on_a_slope(steps, values, resolution)
    values, jump = _split_off_jump(steps, values, start, resolution)
    has_slowed = slowed_before(steps, values, start)
    x, y = steps[start:], values[start:]
    rate = median_slope(x, y)
    growth = float(y[-1] - y.min())
    is_bending = slows_throughout(steps, values, start, SWING_MARGIN * swing) or leaves_its_line(x, y)
    if growth > resolution:
        shape = "slowing" if is_bending else shape_of_growth(x, y, swing, has_slowed)
    else:
        shape = "uneven" if _may_hide_growth(values[earlier:], smallest) else "level"
    straying = float(np.ptp(y - rate * x)) / 2
    interval = _interval(x, y, rate, straying)
    trend = Trend(shape, rate, interval, float(x[0]), float(x[-1]), growth, resolution, straying, jump)

    if staircase and trend.shape != "steady":
        return replace(
            trend,
            shape="steady",
            rate=staircase.rate,
            interval=staircase.interval,
            first_step=staircase.first_step,
            growth=staircase.rate * (trend.last_step - staircase.first_step),
            jump=None,
            is_proven=True,
        )
    if trend.shape == "steady" and resizes and resizes.rate > 1.1 * rate:
        span = min(interval[0], resizes.interval[0]), resizes.interval[1]
        return replace(trend, rate=resizes.rate, interval=span)
    if (trend.shape == "slowing" and is_bending) or max(swing, trend.straying) * QUIET_MARGIN <= trend.growth:
        return trend
    evened, _ = _split_off_jump(steps, values, earlier, 2 * resolution)
    return _through_noise(trend, steps[earlier:], evened[earlier:], smallest, has_slowed)


def _through_noise(trend: Trend, steps: Series, values: Series, smallest: float, has_slowed: bool) -> Trend:
    beneath = look_beneath(steps, values, has_slowed)
    if beneath is None:
        return trend
    interval = beneath.rate - beneath.margin, beneath.rate + beneath.margin
    if beneath.is_steady and beneath.rate * trend.span > smallest:
        return replace(
            trend,
            shape="steady",
            rate=beneath.rate,
            interval=interval,
            first_step=float(steps[0]),
            growth=beneath.rate * trend.span,
            is_proven=True,
        )
    if trend.growth > trend.resolution:
        return replace(trend, shape="uneven") if trend.shape == "steady" and not beneath.is_rising else trend
    # Nothing stands out from the swings, and the blocks can say better how much they may hide.
    hidden = max(smallest, interval[1] * trend.span)
    is_suspicious = trend.shape == "uneven" and (beneath.is_rising or _has_one_release(values))
    trend = replace(trend, shape="uneven" if is_suspicious else "level")
    if hidden < trend.resolution:
        return replace(
            trend, rate=beneath.rate, interval=interval, growth=min(trend.growth, hidden), resolution=hidden
        )
    return trend


def _without_stray_end(steps: Series, values: Series) -> tuple[Series, Series]:
    """The last sample is taken after the loop, whose exit can free or hold a lot."""
    changes = np.diff(values[-FEWEST_SAMPLES * 2 :])
    if changes[-1] < 2 * min(changes[:-1].min(), 0) and len(steps) > FEWEST_SAMPLES + 1:
        return steps[:-1], values[:-1]
    fastest = max(0.0, float((changes / np.diff(steps[-FEWEST_SAMPLES * 2 :]))[:-1].max()))
    tamed = values.copy()
    tamed[-1] = min(values[-1], values[-2] + max(changes[:-1].max(), fastest * (steps[-1] - steps[-2])))
    return steps, tamed


def _split_off_jump(
    steps: Series, values: Series, start: int, resolution: float
) -> tuple[Series, Jump | None]:
    """The series without its largest rise from `start` on, if that is most of its growth or has no like."""
    excess = excess_rises(steps[start:], values[start:])
    index = int(excess.argmax())
    size, step = float(excess[index]), float(steps[start + index + 1])
    share = size / max(float(values[-1] - values[start]), size, 1)
    others = np.delete(excess_rises(steps, values), start + index)[steps[1:-1] > steps[-1] / 6]
    *before, pace = (np.diff(values) / np.diff(steps))[: start + index + 1][-3:]
    if len(before) == 2 and pace < 1.3 * min(before):
        # Only the end of a climb, seen from its plateau.
        return values, None
    if size > resolution and (share > JUMP_SHARE or (share > LONE_JUMP_SHARE and size > 4 * others.max())):
        return np.where(steps >= step, values - size, values), (size, step)
    return values, None


def _may_hide_growth(recent: Series, smallest: float) -> bool:
    """Whether swings too large to see past sit on top of what may be growth."""
    return bool(-np.diff(recent).min() > smallest and (_has_one_release(recent) or rises_too_often(recent)))


def _has_one_release(values: Series) -> bool:
    """Steady growth that falls back once. That does not make a cycle."""
    changes = np.diff(values)
    is_fall = changes < changes.min() / 4
    return bool(is_fall.sum() == 1 and (changes[~is_fall] > 0).mean() >= 0.8)


def _interval(x: Series, y: Series, rate: float, straying: float) -> tuple[float, float]:
    """About 95%. Neighbouring samples are alike, so it compares the slopes of whole blocks."""
    edges = np.linspace(x[0], x[-1], INTERVAL_BLOCKS + 1)
    slopes = np.diff(np.interp(edges, x, y)) / np.diff(edges)
    margin = max(margin_of_mean(slopes), 2 * straying / float(x[-1] - x[0]))
    # A large stair in a curve that never falls widens the margin, but only upwards.
    lowest = min(float(slopes.min()), rate) / 2 if np.diff(y).min() >= 0 else -np.inf
    return max(rate - margin, lowest), rate + margin
