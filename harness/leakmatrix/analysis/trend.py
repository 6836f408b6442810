"""The shape of one series: level, rising steadily, or something in between."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from leakmatrix.analysis import thresholds
from leakmatrix.analysis.bends import Shape, leaves_its_line, shape_of_growth, slowed_before, slows_throughout
from leakmatrix.analysis.noise import rises_too_often, trend_of_blocks
from leakmatrix.analysis.series import (
    excess_rises,
    largest_fall,
    margin_of_mean,
    median_slope,
    without_spikes,
)
from leakmatrix.analysis.stairs import find_staircase, find_stairs_on_a_slope
from leakmatrix.store.curves import Series


class Trend(Struct, frozen=True):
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
    # The size and step of one rise, which is left out of everything above.
    jump: tuple[float, float] | None
    # Steady by a test that allows for its straying.
    is_proven: bool = False

    @property
    def span(self) -> float:
        return self.last_step - self.first_step

    @property
    def gained(self) -> float:
        return self.growth + (self.jump[0] if self.jump else 0)


def fit_trend(steps: Series, values: Series, start: int, smallest: float) -> Trend:
    """Describe the series from index `start` on. Growth up to `smallest` counts as none."""
    steps, values = _without_stray_end(steps, values)
    values = without_spikes(values)
    start = max(0, min(start, len(steps) - thresholds.FEWEST_SAMPLES))
    # What came just before the window shows what a rise inside it may amount to.
    earlier = int(np.searchsorted(steps, steps[start] / 2))
    swing = largest_fall(values[earlier:])
    resolution = max(smallest, thresholds.SWING_MARGIN * swing)
    staircase = find_staircase(steps, values, resolution)
    resizes = find_stairs_on_a_slope(steps, values, resolution)
    values, jump = _split_off_jump(steps, values, start, resolution)
    has_slowed = slowed_before(steps, values, start)
    x, y = steps[start:], values[start:]
    rate = median_slope(x, y)
    growth = float(y[-1] - y.min())
    is_bending = slows_throughout(steps, values, start, thresholds.SWING_MARGIN * swing) or leaves_its_line(
        x, y
    )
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
    if trend.shape == "steady" and resizes and resizes.rate > thresholds.RESIZES_FACTOR * rate:
        span = min(interval[0], resizes.interval[0]), resizes.interval[1]
        return replace(trend, rate=resizes.rate, interval=span)
    if (trend.shape == "slowing" and is_bending) or max(
        swing, trend.straying
    ) * thresholds.QUIET_MARGIN <= trend.growth:
        return trend
    evened, _ = _split_off_jump(steps, values, earlier, 2 * resolution)
    return _through_noise(trend, steps[earlier:], evened[earlier:], smallest, has_slowed)


def _through_noise(trend: Trend, steps: Series, values: Series, smallest: float, has_slowed: bool) -> Trend:
    blocks = trend_of_blocks(steps, values, has_slowed)
    if blocks is None:
        return trend
    interval = blocks.rate - blocks.margin, blocks.rate + blocks.margin
    if blocks.is_steady and blocks.rate * trend.span > smallest:
        return replace(
            trend,
            shape="steady",
            rate=blocks.rate,
            interval=interval,
            first_step=float(steps[0]),
            growth=blocks.rate * trend.span,
            is_proven=True,
        )
    if trend.growth > trend.resolution:
        return replace(trend, shape="uneven") if trend.shape == "steady" and not blocks.is_rising else trend
    # Nothing stands out from the swings, and the blocks can say better how much they may hide.
    hidden = max(smallest, interval[1] * trend.span)
    is_suspicious = trend.shape == "uneven" and (blocks.is_rising or _has_one_release(values))
    trend = replace(trend, shape="uneven" if is_suspicious else "level")
    if hidden < trend.resolution:
        return replace(
            trend, rate=blocks.rate, interval=interval, growth=min(trend.growth, hidden), resolution=hidden
        )
    return trend


def _without_stray_end(steps: Series, values: Series) -> tuple[Series, Series]:
    """The last sample is taken after the loop, whose exit can free or hold a lot."""
    changes = np.diff(values[-thresholds.FEWEST_SAMPLES * 2 :])
    if (
        changes[-1] < thresholds.STRAY_FALL_FACTOR * min(changes[:-1].min(), 0)
        and len(steps) > thresholds.FEWEST_SAMPLES + 1
    ):
        return steps[:-1], values[:-1]
    fastest = max(0.0, float((changes / np.diff(steps[-thresholds.FEWEST_SAMPLES * 2 :]))[:-1].max()))
    tamed = values.copy()
    tamed[-1] = min(values[-1], values[-2] + max(changes[:-1].max(), fastest * (steps[-1] - steps[-2])))
    return steps, tamed


def _split_off_jump(
    steps: Series, values: Series, start: int, resolution: float
) -> tuple[Series, tuple[float, float] | None]:
    """The series without its largest rise from `start` on, if that is most of its growth or has no like."""
    excess = excess_rises(steps[start:], values[start:])
    index = int(excess.argmax())
    size, step = float(excess[index]), float(steps[start + index + 1])
    share = size / max(float(values[-1] - values[start]), size, 1)
    others = np.delete(excess_rises(steps, values), start + index)[
        steps[1:-1] > thresholds.LONE_JUMP_SINCE * steps[-1]
    ]
    *before, pace = (np.diff(values) / np.diff(steps))[: start + index + 1][-3:]
    if len(before) == 2 and pace < thresholds.JUMP_STEEPNESS * min(before):
        # Only the end of a climb, seen from its plateau.
        return values, None
    if size > resolution and (
        share > thresholds.JUMP_SHARE
        or (share > thresholds.LONE_JUMP_SHARE and size > thresholds.LONE_JUMP_FACTOR * others.max())
    ):
        return np.where(steps >= step, values - size, values), (size, step)
    return values, None


def _may_hide_growth(recent: Series, smallest: float) -> bool:
    """Whether swings too large to see past sit on top of what may be growth."""
    return bool(-np.diff(recent).min() > smallest and (_has_one_release(recent) or rises_too_often(recent)))


def _has_one_release(values: Series) -> bool:
    """Steady growth that falls back once. That does not make a cycle."""
    changes = np.diff(values)
    is_fall = changes < thresholds.RELEASE_SHARE * changes.min()
    return bool(is_fall.sum() == 1 and (changes[~is_fall] > 0).mean() >= thresholds.RISING_SHARE)


def _interval(x: Series, y: Series, rate: float, straying: float) -> tuple[float, float]:
    """About 95%."""
    edges = np.linspace(x[0], x[-1], thresholds.INTERVAL_BLOCKS + 1)
    slopes = np.diff(np.interp(edges, x, y)) / np.diff(edges)
    margin = max(margin_of_mean(slopes), 2 * straying / float(x[-1] - x[0]))
    # A large stair in a curve that never falls widens the margin, but only upwards.
    lowest = min(float(slopes.min()), rate) / 2 if np.diff(y).min() >= 0 else -np.inf
    return max(rate - margin, lowest), rate + margin
