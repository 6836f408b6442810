"""What one trial's curve shows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

import numpy as np
from pandas import DataFrame

from leakmatrix.analysis.signals import Kind, Signal, Source, column, rival_signals
from leakmatrix.analysis.trend import Series, Trend, fit_trend, floor_of, window_start
from leakmatrix.runs.records import Status, Thresholds
from leakmatrix.units import KIB, count, format_bytes

Verdict = Literal["leak", "trickle", "bounded", "flat", "inconclusive"]

FEWEST_STEPS = 8
# malloc's per-thread caches count as in use, and creep up by about this much as they fill.
ALLOCATOR_JITTER = 16 * KIB
ALLOCATOR_CACHES = 256 * KIB
# How far a straight line may stray, as a share of its growth.
STRAIGHT_SHARE = 0.04
STRAIGHT_SHARE_OF_PAGES = 0.12
SMALLEST_COUNT_GROWTH = 2
NEAR_THE_LINE = 2
COUNTED: dict[Kind, str] = {"threads": "Threads", "fds": "Open descriptors"}
SOURCE_NAMES: dict[Source, str] = {
    "live_bytes": "Live memory",
    "anonymous_memory": "The process tree's anonymous memory",
    "heap_size": "The heap, with its holes,",
    "gpu_allocator": "GPU memory in the framework's allocator",
    "gpu_process": "GPU memory by the driver, per process,",
    "gpu_device": "GPU memory by the driver, device-wide,",
}
PRECEDENCE: list[Verdict] = ["flat", "trickle", "bounded", "inconclusive", "leak"]


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str
    steps: int
    rate: float | None = None
    interval: tuple[float, float] | None = None
    source: Source | None = None
    kinds: list[Kind] = field(default_factory=list)
    # Steady beyond anything that allocator caches could fake. Unlike the verdict, it ignores CPU time.
    surely_grows: bool = False
    count_rates: dict[Kind, float] = field(default_factory=dict)


def judge_curve(curve: DataFrame, status: Status, thresholds: Thresholds) -> Judgement | None:
    if curve.empty:
        return None
    limit_advice = "Raise --memory-limit" if status == "memory_limit" else None
    return judge_signals(curve, partial(rival_signals, curve), thresholds, limit_advice, counts=list(COUNTED))


def judge_signals(
    curve: DataFrame,
    rivals: Callable[[int], list[Signal]],
    thresholds: Thresholds,
    limit_advice: str | None,
    counts: Sequence[Kind] = (),
) -> Judgement:
    """`rivals` gets the index where warm-up ends. `limit_advice` is set where this memory ran out."""
    steps = column(curve, "step")
    last = int(steps[-1])
    more = limit_advice or "Run more steps"
    start = window_start(steps, 1 / 2)
    if start is None or last < FEWEST_STEPS:
        reason = f"Only {count(last, 'step')} ended, too few to show a trend. {more} to settle it."
        return Judgement("inconclusive", reason, last)

    cpu = column(curve, "cpu_seconds")
    reader = _Reader(steps, start, thresholds, float((cpu[-1] - cpu[start]) / (last - steps[start])), more)
    judgement = _strongest([reader.judge_memory(signal) for signal in rivals(start)])
    for kind in counts:
        judgement = reader.add_count(judgement, kind, column(curve, kind))
    if limit_advice and judgement.verdict not in ("leak", "inconclusive"):
        reason = (
            f"The samples up to step {last:,} do not show what reached the memory limit. {more} to see it."
        )
        return replace(judgement, verdict="inconclusive", reason=reason, kinds=[], surely_grows=False)
    return judgement


def _strongest(judgements: list[Judgement]) -> Judgement:
    """The gravest verdict. Of equals the first wins, unless a later leak is clearly faster."""
    best = judgements[0]
    for other in judgements[1:]:
        graver = PRECEDENCE.index(other.verdict) > PRECEDENCE.index(best.verdict)
        faster = other.verdict == best.verdict == "leak" and (other.rate or 0) > 1.3 * (best.rate or 0)
        best = other if graver or faster else best
    return best


@dataclass(frozen=True)
class _Reader:
    steps: Series
    start: int
    thresholds: Thresholds
    cpu_per_step: float
    more: str

    def judge_memory(self, signal: Signal) -> Judgement:
        trend = fit_trend(self.steps, signal.values, self.start, signal.smallest)
        surely = trend.shape == "steady" and self._is_beyond_caches(signal, trend)
        grows = surely or (trend.shape == "steady" and trend.growth > ALLOCATOR_JITTER)
        if grows and not self._is_negligible(trend.rate):
            if surely:
                return self._growing("leak", signal, trend, surely)
            return self._undecided(signal, trend, "grew, but noise or allocator caches could explain it")
        if trend.jump and not self._is_noise(trend.jump[0], trend):
            size, step = trend.jump
            return self._undecided(signal, trend, f"jumped by {format_bytes(size)} before step {step:,}")
        if grows or self._is_level(trend):
            return self._bounded(signal, trend) or (
                self._growing("trickle", signal, trend, surely) if grows else self._flat(signal, trend)
            )
        if trend.shape == "slowing":
            return self._late_plateau(signal) or self._undecided(signal, trend, "is growing, but more slowly")
        return self._undecided(signal, trend, "rose unevenly")

    def add_count(self, memory: Judgement, kind: Kind, values: Series) -> Judgement:
        trend = fit_trend(self.steps, values, self.start, SMALLEST_COUNT_GROWTH)
        if trend.shape == "steady":
            reason = f"{COUNTED[kind]} grow steadily, by {trend.rate:.3g} a step."
            leaks = memory.verdict == "leak"
            return replace(
                memory,
                verdict="leak",
                reason=f"{memory.reason} {reason}" if leaks else reason,
                kinds=[*(memory.kinds if leaks else []), kind],
                count_rates={**memory.count_rates, kind: trend.rate},
            )
        late = window_start(self.steps, 1 / 4) or self.start
        still_rising = fit_trend(self.steps, values, late, 0).growth > 0
        if trend.shape != "level" and still_rising and memory.verdict not in ("leak", "inconclusive"):
            reason = f"{COUNTED[kind]} rose, but not steadily. {self.more} to settle it."
            return replace(memory, verdict="inconclusive", reason=reason, kinds=[])
        return memory

    def _is_beyond_caches(self, signal: Signal, trend: Trend) -> bool:
        """Caches fill in fits and starts, and ever more slowly. They do not hold a straight line."""
        if trend.interval[0] <= 0:
            return False
        if signal.source != "live_bytes":
            return trend.straying <= STRAIGHT_SHARE_OF_PAGES * trend.growth
        if trend.growth > ALLOCATOR_CACHES:
            return True
        longer = fit_trend(self.steps, signal.values, window_start(self.steps, 3 / 4) or self.start, 0)
        return all(fit.straying <= STRAIGHT_SHARE * fit.growth for fit in (trend, longer))

    def _per_cpu_hour(self, rate: float) -> float:
        return rate * 3600 / max(self.cpu_per_step, 1e-9)

    def _share_of_line(self, rate: float) -> float:
        """Under 1 is a trickle."""
        per_step, per_hour = (
            max(self.thresholds.bytes_per_step, 1),
            max(self.thresholds.bytes_per_cpu_hour, 1),
        )
        return max(rate / per_step, self._per_cpu_hour(rate) / per_hour)

    def _is_negligible(self, rate: float) -> bool:
        return self._share_of_line(rate) < 1

    def _is_noise(self, growth: float, trend: Trend) -> bool:
        rate = growth / trend.span
        fits_caches = growth <= ALLOCATOR_CACHES and rate < self.thresholds.bytes_per_step
        return growth <= ALLOCATOR_JITTER or fits_caches or self._is_negligible(rate)

    def _is_level(self, trend: Trend) -> bool:
        return trend.shape == "level" or self._is_noise(max(trend.growth, trend.resolution), trend)

    def _judgement(self, verdict: Verdict, signal: Signal, trend: Trend, finding: str) -> Judgement:
        reason = f"{SOURCE_NAMES[signal.source]} {finding}"
        return Judgement(verdict, reason, trend.last_step, trend.rate, trend.interval, signal.source)

    def _growing(self, verdict: Verdict, signal: Signal, trend: Trend, surely: bool) -> Judgement:
        finding = (
            f"grows steadily, by {format_bytes(trend.rate)} a step over steps {trend.first_step:,} to "
            f"{trend.last_step:,}, which is {format_bytes(self._per_cpu_hour(trend.rate))} a CPU-hour"
        )
        if 1 / NEAR_THE_LINE < self._share_of_line(trend.rate) < NEAR_THE_LINE:
            finding += " and near the line between a trickle and a leak"
        kinds = signal.kinds(self.steps, slice(self.start, None))
        return replace(
            self._judgement(verdict, signal, trend, f"{finding}."), kinds=kinds, surely_grows=surely
        )

    def _flat(self, signal: Signal, trend: Trend) -> Judgement:
        unseen = max(trend.resolution / trend.span, trend.growth / trend.span, trend.interval[1])
        finding = (
            f"shows no steady growth over steps {trend.first_step:,} to {trend.last_step:,}; "
            f"under {format_bytes(max(unseen, 1))} a step could go unseen."
        )
        return self._judgement("flat", signal, trend, finding)

    def _undecided(self, signal: Signal, trend: Trend, what: str) -> Judgement:
        finding = f"{what}. {self.more} (at least {4 * trend.last_step:,} steps) to settle it."
        return self._judgement("inconclusive", signal, trend, finding)

    def _late_plateau(self, signal: Signal) -> Judgement | None:
        """Growth that stopped inside the second half, and then stayed level for the last quarter."""
        start = window_start(self.steps, 1 / 4)
        if start is None:
            return None
        trend = fit_trend(self.steps, signal.values, start, signal.smallest)
        if trend.shape == "steady" or trend.jump or not self._is_level(trend):
            return None
        return self._bounded(signal, trend)

    def _bounded(self, signal: Signal, plateau: Trend) -> Judgement | None:
        """Set where the series climbed over several samples before it came to this plateau."""
        # The first step is all set-up.
        window = slice(1, int(np.searchsorted(self.steps, plateau.first_step)) + 1)
        floor = floor_of(signal.values[:-1])[window]
        rise = float(floor[-1] - floor[0])
        if rise <= max(ALLOCATOR_CACHES, 10 * plateau.growth) or np.diff(floor).max() > rise / 2:
            return None
        full = 1 + int(np.argmax(floor >= floor[0] + 0.95 * rise))
        finding = f"grew by {format_bytes(rise)} until about step {int(self.steps[full]):,}, then stopped."
        kinds = signal.kinds(self.steps, slice(1, full + 1))
        return replace(self._judgement("bounded", signal, plateau, finding), kinds=kinds)
