"""The shape of one series: level, rising steadily, or something in between."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

Series = NDArray[np.float64]
Shape = Literal["level", "steady", "slowing", "uneven"]

FEWEST_SAMPLES = 5
# The window's second half must gain this share of what its first half gained...
STEADY_SHARE = 0.8
# ...and this share, if the growth had already slowed on its way into the window.
STEADY_SHARE_AFTER_SLOWING = 0.9
# One interval that holds this share of the growth is a jump, not part of the trend.
JUMP_SHARE = 0.45
# Growth must exceed the series' own falls by this factor.
SWING_MARGIN = 1.5
SUSPICIOUS_SCORE = 2
INTERVAL_BLOCKS = 4


@dataclass(frozen=True)
class Trend:
    shape: Shape
    rate: float
    interval: tuple[float, float]
    first_step: int
    last_step: int
    # What never came back, and how much of that could have been missed.
    growth: float
    resolution: float
    # How far the samples stray from the fitted line.
    straying: float
    # The size and step of one rise that is left out of everything above.
    jump: tuple[float, int] | None

    @property
    def span(self) -> int:
        return self.last_step - self.first_step


def window_start(steps: Series, share: float) -> int | None:
    """The index that begins the last `share` of the steps, or None if too few samples follow it."""
    start = int(np.searchsorted(steps, steps[-1] * (1 - share), side="right")) - 1
    return start if start > 0 and len(steps) - start >= FEWEST_SAMPLES else None


def median_slope(steps: Series, values: Series) -> float:
    """Theil and Sen's estimator, which a few stray samples do not move."""
    before, after = np.triu_indices(len(steps), k=1)
    return float(np.median((values[after] - values[before]) / (steps[after] - steps[before])))


def floor_of(values: Series) -> Series:
    """At each sample, the memory that is never given back afterwards."""
    return np.minimum.accumulate(values[::-1])[::-1]


def fit_trend(steps: Series, values: Series, start: int, smallest: float) -> Trend:
    """Describe the series from index `start` on. Growth up to `smallest` counts as none."""
    values = _tame_last_sample(steps, values)
    # Falls just before the window count too: they show what a rise inside it may amount to.
    recent = values[int(np.searchsorted(steps, steps[start] / 2)) :]
    falls = np.maximum.accumulate(recent) - recent
    swing = float(falls.max())
    resolution = max(smallest, SWING_MARGIN * swing)

    x, y = steps[start:], values[start:]
    y, jump = _split_off_jump(x, y, resolution)
    rate = median_slope(x, y)
    floor = floor_of(y)
    growth = float(floor[-1] - floor[0])
    if growth > resolution:
        earlier_rate = (values[start] - recent[0]) / max(1.0, steps[start] - steps[-len(recent)])
        has_slowed = rate < STEADY_SHARE * earlier_rate
        shape = _shape_of_growth(x, floor, swing, STEADY_SHARE_AFTER_SLOWING if has_slowed else STEADY_SHARE)
    else:
        shape = "uneven" if _may_hide_growth(recent, smallest) else "level"
    straying = float(np.ptp(y - rate * x)) / 2
    return Trend(
        shape=shape,
        rate=rate,
        interval=_interval(x, y, rate, straying),
        first_step=int(x[0]),
        last_step=int(x[-1]),
        growth=growth,
        resolution=resolution,
        straying=straying,
        jump=jump,
    )


def _tame_last_sample(steps: Series, values: Series) -> Series:
    """Tukey's end rule. That sample is taken after the loop, whose exit can free or hold a lot."""
    slope = (values[-2] - values[-3]) / (steps[-2] - steps[-3])
    expected = values[-2] + slope * (steps[-1] - steps[-2])
    tamed = values.copy()
    tamed[-1] = np.median([values[-1], values[-2], expected])
    return tamed


def _excess_rises(x: Series, y: Series) -> Series:
    """What each interval gained beyond the typical interval's pace."""
    excess: Series = np.diff(y) - np.median(np.diff(y) / np.diff(x)) * np.diff(x)
    return excess


def _split_off_jump(x: Series, y: Series, resolution: float) -> tuple[Series, tuple[float, int] | None]:
    excess = _excess_rises(x, y)
    index = int(excess.argmax())
    size = float(excess[index])
    if size <= max(resolution, JUMP_SHARE * float(y[-1] - y[0])):
        return y, None
    return np.where(x > x[index], y - size, y), (size, int(x[index + 1]))


def _shape_of_growth(x: Series, floor: Series, swing: float, share: float) -> Shape:
    first, middle, last = np.interp([x[0], (x[0] + x[-1]) / 2, x[-1]], x, floor)
    early, late = middle - first, last - middle
    if early < 0.1 * late:
        return "uneven"
    # One stair more or less in either half says nothing about the trend.
    stair = max(0.0, float(_excess_rises(x, floor).max()))
    slack = min(stair + swing, early / 2)
    if late < share * early - slack or _ends_in_longest_stall(x, floor):
        return "slowing"
    return "steady"


def _ends_in_longest_stall(x: Series, floor: Series) -> bool:
    pace = (floor[-1] - floor[0]) / (x[-1] - x[0])
    rising = np.flatnonzero(np.diff(floor) > 0.25 * pace * np.diff(x))
    stalls = np.diff(x[[0, *(rising + 1)]])
    return len(x) - 2 - rising[-1] >= 2 and bool(x[-1] - x[rising[-1] + 1] > 1.5 * stalls.max())


def _may_hide_growth(recent: Series, smallest: float) -> bool:
    """Whether swings too large to see past sit on top of what may be growth."""
    changes = np.diff(recent)
    swing = -changes.min()
    if swing <= smallest:
        return False
    falls = np.flatnonzero(changes < -swing / 4)
    if len(falls) == 1:
        # A single release does not make a cycle.
        rises = np.delete(changes, falls)
        return bool((rises > 0).mean() >= 0.8 and rises.sum() > smallest)
    return _kendall_score(recent) > SUSPICIOUS_SCORE


def _kendall_score(values: Series) -> float:
    """How many standard deviations more often the series rises than chance would have it."""
    count = len(values)
    before, after = np.triu_indices(count, k=1)
    rises = np.sign(values[after] - values[before]).sum()
    return float(rises / np.sqrt(count * (count - 1) * (2 * count + 5) / 18))


def _interval(x: Series, y: Series, rate: float, straying: float) -> tuple[float, float]:
    """About 95%. Neighbouring samples are alike, so it compares the slopes of whole blocks."""
    edges = np.linspace(x[0], x[-1], INTERVAL_BLOCKS + 1)
    slopes = np.diff(np.interp(edges, x, y)) / np.diff(edges)
    spread = float(stdtrit(INTERVAL_BLOCKS - 1, 0.975) * slopes.std(ddof=1) / np.sqrt(INTERVAL_BLOCKS))
    margin = max(spread, 2 * straying / float(x[-1] - x[0]))
    return rate - margin, rate + margin
