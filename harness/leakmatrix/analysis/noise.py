"""Looks for growth beneath noise or a sawtooth, by comparing whole blocks of steps."""

import numpy as np
from msgspec import Struct

from leakmatrix.analysis import thresholds
from leakmatrix.analysis.series import margin_of_mean, median, median_slope, standard_error
from leakmatrix.store.curves import Series


class BlockTrend(Struct, frozen=True):
    rate: float
    margin: float
    is_steady: bool
    is_rising: bool


def trend_of_blocks(steps: Series, values: Series, has_slowed: bool) -> BlockTrend | None:
    """The gains from block to block are tested, not the levels, so noise that wanders is allowed for."""
    views = [view for count in thresholds.SURE_SCORES for view in _views(steps, values, count)]
    if not views:
        return None
    rises = np.diff(values)
    phase_error = median(rises[rises > 0]) if (rises > 0).any() else 0
    tested = [_test(*view, thresholds.PHASE_MARGIN * phase_error, has_slowed) for view in views]
    # The least uncertain view decides. Taking any that shows growth would give noise several tries.
    return min(tested, key=lambda blocks: blocks.margin)


def _views(steps: Series, values: Series, count: int) -> list[tuple[Series, Series]]:
    """Each block's mean, which evens out noise, and its lowest point, which follows a sawtooth's floor."""
    edges = np.searchsorted(steps, np.linspace(steps[0], steps[-1], count + 1)[1:-1])
    blocks = np.split(np.arange(len(steps)), edges)
    if min(map(len, blocks)) < 1 or len(steps) < thresholds.FEWEST_SAMPLES_IN_A_BLOCK * count:
        return []
    means = np.array([(steps[block].mean(), values[block].mean()) for block in blocks]).T
    above_line = values - median_slope(means[0], means[1]) * steps
    lowest = [block[above_line[block].argmin()] for block in blocks]
    return [(means[0], means[1]), (steps[lowest], values[lowest])]


def _test(x: Series, y: Series, smallest: float, has_slowed: bool) -> BlockTrend:
    rate, spacing = float((y[-1] - y[0]) / (x[-1] - x[0])), float(np.diff(x).mean())
    # Lowest points lie unevenly, so each gain is weighed against the rate and not divided by its own gap.
    paces = rate + np.diff(y - rate * x) / spacing
    score = rate / max(standard_error(paces), 1e-12)
    half = len(paces) // 2
    share = thresholds.LATE_SHARE_AFTER_SLOWING if has_slowed else thresholds.LATE_SHARE
    keeps_pace = (
        paces[-half:].mean() >= share * paces[:half].mean() and paces[-1] >= thresholds.LAST_SHARE * rate
    )
    return BlockTrend(
        rate=median_slope(x, y),
        margin=margin_of_mean(paces),
        is_steady=bool(score >= thresholds.SURE_SCORES[len(x)] and keeps_pace and y[-1] - y[0] > smallest),
        is_rising=rises_too_often(y),
    )


def rises_too_often(values: Series) -> bool:
    """Mann and Kendall's test: later values exceed earlier ones more often than chance would have it."""
    count = len(values)
    before, after = np.triu_indices(count, k=1)
    rises = np.sign(values[after] - values[before]).sum()
    return bool(rises > thresholds.SUSPICIOUS_SCORE * np.sqrt(count * (count - 1) * (2 * count + 5) / 18))
