"""The verdict on one series, in words."""

from dataclasses import dataclass, replace

import numpy as np

from leakmatrix.analysis.axis import Axis
from leakmatrix.analysis.judgement import COUNTED, SOURCE_NAMES, Judgement, Kind, Verdict
from leakmatrix.analysis.series import FEWEST_SAMPLES, floor_of, window_start
from leakmatrix.analysis.signals import RESIDENT_DRIFT, Signal
from leakmatrix.analysis.trend import Trend, fit_trend
from leakmatrix.runs.curves import Series
from leakmatrix.runs.records import Thresholds
from leakmatrix.units import KIB, format_bytes, format_estimate

# malloc's per-thread caches count as in use, and creep up by about this much as they fill.
ALLOCATOR_JITTER = 16 * KIB
ALLOCATOR_CACHES = 256 * KIB
# How far a straight line may stray, as a share of its growth.
STRAIGHT_SHARE = 0.04
STRAIGHT_SHARE_OF_PAGES = 0.12
SMALLEST_COUNT_GROWTH = 2
NEAR_THE_LINE = 2
# Growth that is dying away has ended once the last quarter adds less than this share of it.
CONVERGED_SHARE = 0.005


@dataclass(frozen=True)
class Reader:
    steps: Series
    start: int
    axis: Axis
    thresholds: Thresholds
    seconds_per_step: float
    # "a CPU-hour", or what stands in for it.
    an_hour: str
    more: str

    def judge_memory(self, signal: Signal) -> Judgement:
        trend = fit_trend(self.steps, signal.values, self.start, signal.smallest)
        surely = trend.shape == "steady" and self._is_beyond_caches(signal, trend)
        grows = surely or (trend.shape == "steady" and trend.growth > ALLOCATOR_JITTER)
        if grows and not self._is_negligible(trend.rate):
            if signal.doubt:
                return self._undecided(signal, trend, signal.doubt)
            if surely:
                return self._growing("leak", signal, trend, surely)
            if trend.growth > signal.drift:
                return self._undecided(signal, trend, "grew, but noise or allocator caches could explain it")
            return self._bounded(signal, trend) or self._flat(signal, trend)
        if trend.jump and not self._is_noise(trend.jump[0], signal, trend):
            return self._after_jump(signal, trend, *trend.jump)
        # A trickle is small enough for allocator caches to bend it while they fill.
        is_bent = trend.shape == "slowing" and trend.interval[0] > 0 and trend.growth > ALLOCATOR_JITTER
        grows = grows or (is_bent and self._is_negligible(trend.rate))
        if grows or self._is_level(signal, trend):
            return self._bounded(signal, trend) or (
                self._growing("trickle", signal, trend, surely) if grows else self._flat(signal, trend)
            )
        what = "is growing, but more slowly" if trend.shape == "slowing" else "rose unevenly"
        return self._late_plateau(signal) or self._undecided(signal, trend, what)

    def add_count(self, memory: Judgement, kind: Kind, values: Series) -> Judgement:
        if np.ptp(values[self.start :]) == 0:
            return memory
        trend = fit_trend(self.steps, values, self.start, SMALLEST_COUNT_GROWTH)
        if trend.shape == "steady":
            reason = f"{COUNTED[kind]} grow steadily, by {trend.rate:.3g} a {self.axis.unit}."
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
            return memory.undecided(f"{COUNTED[kind]} rose, but not steadily. {self.more} to settle it.")
        return memory

    def _is_beyond_caches(self, signal: Signal, trend: Trend) -> bool:
        """Caches fill in fits and starts, and ever more slowly. They do not hold a straight line."""
        if trend.interval[0] <= 0 and not trend.is_proven and trend.growth < 10 * trend.resolution:
            return False
        if trend.growth > max(ALLOCATOR_CACHES, signal.drift):
            is_straight = trend.is_proven or trend.straying <= STRAIGHT_SHARE_OF_PAGES * trend.growth
            return is_straight or signal.source == "live_bytes"
        longer = fit_trend(self.steps, signal.values, window_start(self.steps, 3 / 4) or self.start, 0)
        return all(fit.straying <= STRAIGHT_SHARE * fit.growth for fit in (trend, longer))

    def _per_hour(self, rate: float) -> float:
        return rate * 3600 / max(self.seconds_per_step, 1e-9)

    def _share_of_line(self, rate: float) -> float:
        """Under 1 is a trickle."""
        per_step, per_hour = self.thresholds.bytes_per_step, self.thresholds.bytes_per_cpu_hour
        return max(rate / max(per_step, 1), self._per_hour(rate) / max(per_hour, 1))

    def _is_negligible(self, rate: float) -> bool:
        return self._share_of_line(rate) < 1

    def _is_noise(self, growth: float, signal: Signal, trend: Trend) -> bool:
        rate = growth / trend.span
        fits_caches = growth <= ALLOCATOR_CACHES and (
            self.axis.by_time or rate < self.thresholds.bytes_per_step
        )
        return growth <= max(ALLOCATOR_JITTER, signal.drift) or fits_caches or self._is_negligible(rate)

    def _is_level(self, signal: Signal, trend: Trend) -> bool:
        return trend.shape == "level" or self._is_noise(max(trend.growth, trend.resolution), signal, trend)

    def _judgement(self, verdict: Verdict, signal: Signal, trend: Trend, finding: str) -> Judgement:
        unseen = [trend.resolution / trend.span]
        if verdict in ("flat", "bounded"):
            unseen += [trend.growth / trend.span, trend.interval[1]]
        return Judgement(
            verdict,
            f"{SOURCE_NAMES[signal.source]} {finding}",
            float(self.steps[-1]),
            trend.rate,
            trend.interval,
            signal.source,
            smallest_rate=max(unseen),
        )

    def _growing(self, verdict: Verdict, signal: Signal, trend: Trend, surely: bool) -> Judgement:
        pace = "steadily" if trend.shape == "steady" else "a little more slowly now"
        hourly = self._per_hour(trend.interval[0]), self._per_hour(trend.interval[1])
        finding = (
            f"grows {pace}, by {format_estimate(trend.rate, trend.interval)} a {self.axis.unit} over "
            f"{self.axis.between(trend.first_step, trend.last_step)}, "
            f"which is {format_estimate(self._per_hour(trend.rate), hourly)} {self.an_hour}"
        )
        if 1 / NEAR_THE_LINE < self._share_of_line(trend.rate) < NEAR_THE_LINE:
            finding += " and near the line between a trickle and a leak"
        kinds = signal.kinds(slice(self.start, -1))
        return replace(
            self._judgement(verdict, signal, trend, f"{finding}."), kinds=kinds, surely_grows=surely
        )

    def _settled(self, verdict: Verdict, signal: Signal, trend: Trend, finding: str) -> Judgement:
        judgement = self._judgement(verdict, signal, trend, finding)
        unseen = format_bytes(max(judgement.smallest_rate or 0, 1))
        return replace(
            judgement, reason=f"{judgement.reason}; under {unseen} a {self.axis.unit} could go unseen."
        )

    def _flat(self, signal: Signal, trend: Trend) -> Judgement:
        finding = f"shows no steady growth over {self.axis.between(trend.first_step, trend.last_step)}"
        return self._settled("flat", signal, trend, finding)

    def _undecided(self, signal: Signal, trend: Trend, what: str) -> Judgement:
        finding = f"{what}. {self.more} (at least {self.axis.length(4 * self.steps[-1])}) to settle it."
        return self._judgement("inconclusive", signal, trend, finding)

    def _after_jump(self, signal: Signal, trend: Trend, size: float, step: float) -> Judgement:
        """A lone jump is over once a level quarter of the steps follows it. A second one could be a stair."""
        what = f"jumped by {format_bytes(size)} before {self.axis.at(step)}"
        floor = floor_of(signal.values[:-1])
        before = np.interp([step / 4, self.steps[self.steps < step][-1]], self.steps[:-1], floor)
        is_alone = before[1] - before[0] < size / 4
        if is_alone and step <= 0.75 * trend.last_step and self._is_level(signal, trend):
            return self._settled(
                "bounded", signal, trend, f"{what}, and held until {self.axis.at(trend.last_step)}"
            )
        # An allocator that holds on to pages moves its plateau a little now and then.
        is_drift = signal.drift and size < RESIDENT_DRIFT * before[1] and self._is_level(signal, trend)
        if is_drift and (bounded := self._bounded(signal, trend)):
            return bounded
        # The end of a long climb can fall between two samples.
        is_end_of_climb = step <= 0.75 * trend.last_step and before[1] - before[0] > 4 * size
        return (is_end_of_climb and self._late_plateau(signal)) or self._undecided(signal, trend, what)

    def _late_plateau(self, signal: Signal) -> Judgement | None:
        """Growth that stopped inside the second half, and then stayed level for the last quarter."""
        start = min(window_start(self.steps, 1 / 4) or len(self.steps), len(self.steps) - FEWEST_SAMPLES + 1)
        x, y = self.steps[start:], signal.values[start:]
        trend = fit_trend(x - x[0], y, 0, signal.smallest)
        trend = replace(trend, first_step=float(x[0]), last_step=trend.last_step + float(x[0]))
        gained = trend.growth + (trend.jump[0] if trend.jump else 0)
        has_converged = trend.shape != "steady" and gained < CONVERGED_SHARE * (y[0] - signal.values[1])
        if not (
            has_converged or (trend.shape != "steady" and not trend.jump and self._is_level(signal, trend))
        ):
            return None
        # Level within its noise says little, unless the earlier pace would have stood out from that.
        earlier_pace = (y[0] - signal.values[1]) / (x[0] - self.steps[1])
        return self._bounded(signal, trend) if trend.interval[1] < earlier_pace / 3 else None

    def _bounded(self, signal: Signal, plateau: Trend) -> Judgement | None:
        """Set where the series climbed over several samples before it came to this plateau."""
        # The first step is all set-up.
        window = slice(1, max(2, int(np.searchsorted(self.steps, plateau.first_step))) + 1)
        floor = floor_of(signal.values[:-1])[window]
        rise = float(floor[-1] - floor[0])
        since = plateau.growth + (plateau.jump[0] if plateau.jump else 0)
        if rise <= max(ALLOCATOR_CACHES, signal.drift, 4 * since, plateau.resolution):
            return None
        if np.diff(floor).max() > rise / 2:
            return None
        full = 1 + int(np.argmax(floor >= floor[0] + 0.95 * rise))
        finding = (
            f"grew by {format_bytes(rise)} until about {self.axis.at(self.steps[full])}, "
            f"and held until {self.axis.at(plateau.last_step)}"
        )
        kinds = signal.kinds(slice(1, full + 1))
        return replace(self._settled("bounded", signal, plateau, finding), kinds=kinds)
