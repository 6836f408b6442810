"""The verdict on a script with a capped buffer, from its trials at small capacities."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from leakmatrix.analysis.filling import (
    FEWEST_CAPACITIES,
    WIDEST_SPREAD,
    Line,
    Memory,
    fit_line,
    has_filled,
    is_usable,
    late_pace,
    memory_in,
)
from leakmatrix.analysis.forecast import Budget, Forecast
from leakmatrix.analysis.judgement import Judgement
from leakmatrix.analysis.series import window_start
from leakmatrix.analysis.trend import Trend, fit_trend
from leakmatrix.analysis.trials import Verdicts, judge_trials
from leakmatrix.analysis.verdict import Context
from leakmatrix.runs.curves import Curve, is_empty
from leakmatrix.runs.records import Capacity, Trial
from leakmatrix.units import MIB, format_bytes, listed

SETTLED = ("flat", "bounded", "trickle")
# Small buffers that keep this much of the pace show that something else is growing.
UNCHANGED_PACE = 0.9
# How far the trial at the configured capacity may differ from what the small ones lead one to expect.
LEVEL_FACTOR, LEVEL_MARGIN = 1.2, 16 * MIB
PACE_FACTOR, PACE_FACTOR_BY_TIME = 1.05, 3
SLOWED_PACE = 0.8
WORK_FACTOR, WORK_MARGIN_SECONDS = 4, 1

Measured = tuple[Trial, Curve]


@dataclass(frozen=True)
class Buffer:
    capacity: Capacity
    configured: Measured
    # What the trials at the configured capacity show by themselves.
    alone: Verdicts
    small: Sequence[Measured]
    context: Context
    budget: int | None

    def judge(self) -> tuple[Verdicts, Forecast | None]:
        full = self._full_trials()
        if len(full) < FEWEST_CAPACITIES:
            return self._without_forecast(self._why_not_full()), None
        line = self._line(full)
        if line is None:
            return self._without_forecast(f"{self.capacity.name} makes no difference to memory"), None
        if line.spread > WIDEST_SPREAD:
            return self._without_forecast(f"memory does not rise in line with {self.capacity.name}"), None

        after = judge_trials(line.trials, self.context)
        forecast = self._forecast(line, after)
        if self._stopped_short(forecast):
            why = f"it stops growing well before {self.capacity.value:,} items would be held"
            return self._without_forecast(why), None
        return self._with_forecast(forecast, after), forecast

    @property
    def _sampled(self) -> list[Measured]:
        usable = [pair for pair in self.small if is_usable(*pair)]
        return sorted(usable, key=lambda pair: pair[0].capacity or 0)

    def _full_trials(self) -> list[Measured]:
        paces = [late_pace(curve) for _, curve in self._sampled]
        while_filling = max([late_pace(self.configured[1]), *paces])
        return [
            pair
            for pair, pace in zip(self._sampled, paces, strict=True)
            if has_filled(pace, min(paces), while_filling) or self._verdict_on(pair) in SETTLED
        ]

    def _verdict_on(self, pair: Measured) -> str | None:
        judgement = judge_trials([pair], self.context).joint
        return judgement.verdict if judgement else None

    def _line(self, full: Sequence[Measured]) -> Line | None:
        """Of the host and the GPU, the one that the buffer would fill more of."""
        leaks = self._verdict_on(full[-1]) not in ("flat", "bounded")
        lines = [line for on_gpu in (False, True) if (line := fit_line(full, on_gpu, leaks))]
        return max(
            lines,
            key=lambda line: (line.spread <= WIDEST_SPREAD, line.item / (self._own_memory(line.on_gpu) or 1)),
            default=None,
        )

    def _own_memory(self, on_gpu: bool) -> int | None:
        trial = self.configured[0]
        return trial.gpu.memory_bytes if on_gpu and trial.gpu else trial.host.memory_bytes

    def _forecast(self, line: Line, after: Verdicts) -> Forecast:
        size = self.budget or self._own_memory(line.on_gpu)
        budget = (
            Budget(size, "budget" if self.budget else "card" if line.on_gpu else "machine") if size else None
        )
        goes_on = after.of(line.on_gpu)
        leak = (goes_on.rate or 0) if goes_on and goes_on.verdict == "leak" and goes_on.grows_in_bytes else 0
        memory = memory_in(self.configured[1], line.on_gpu)
        pace = 0.0
        if memory and not self._has_stopped(line.on_gpu) and not _slows_down(memory):
            pace = memory.pace(memory.leading)
            # A leak's rate can count holes in the heap, which this pace does not.
            if leak and (small := memory_in(line.trials[-1][1], line.on_gpu)):
                pace += max(0.0, leak - small.pace(small.leading))
        return Forecast(self.capacity, line, budget, self.configured[1], pace, leak)

    def _has_stopped(self, on_gpu: bool) -> bool:
        alone = self.alone.of(on_gpu)
        return alone is not None and alone.verdict in ("flat", "bounded")

    def _stopped_short(self, forecast: Forecast) -> bool:
        """Something else caps the buffer, or empties it."""
        memory = memory_in(self.configured[1], forecast.line.on_gpu)
        if memory is None or not self._has_stopped(forecast.line.on_gpu):
            return False
        # An array that is still mostly untouched counts only in the allocator's figure.
        held = max(memory.peak(memory.exact), memory.peak(memory.whole))
        items = (forecast.line.item - forecast.line.margin) * self.capacity.value
        return items > LEVEL_FACTOR * held

    def _with_forecast(self, forecast: Forecast, after: Verdicts) -> Verdicts:
        on_gpu, axis = forecast.line.on_gpu, self.context.axis
        judgement, alone = after.of(on_gpu), self.alone.of(on_gpu)
        assert judgement is not None
        capacities = listed(f"{capacity:,}" for capacity in forecast.line.capacities)
        tried = f"With {self.capacity.name} at {capacities}"
        if judgement.verdict not in SETTLED:
            goes_on = "goes on growing" if judgement.verdict == "leak" else "was not seen to settle"
            judgement = replace(
                judgement, reason=f"{tried}, it {goes_on} once the buffer is full. {judgement.reason}"
            )
        elif doubt := self._unexplained(forecast):
            judgement = judgement.undecided(
                f"{tried}, growth stops. But at {self.capacity.value:,}, {doubt}. "
                "If the script learns only from a fuller buffer, lower that threshold or run it for longer. "
                "If its steps grow longer, as episodes do, give --loop the inner loop."
            )
        else:
            unseen = format_bytes(max(judgement.smallest_rate or 0, judgement.rate or 0, 1))
            judgement = replace(
                judgement,
                verdict="bounded",
                reason=f"{tried}, growth stops once the buffer is full; "
                f"under {unseen} a {axis.unit} could go unseen.",
                kinds=(alone and alone.kinds) or judgement.kinds,
            )
        judgement = replace(
            judgement.adding(forecast.describe(axis)),
            steps=alone.steps if alone else judgement.steps,
            plateau=alone.plateau if alone and self._has_stopped(on_gpu) else None,
            exhaustion=forecast.exhaustion,
        )
        return replace(after, gpu=judgement) if on_gpu else replace(after, host=judgement)

    def _unexplained(self, forecast: Forecast) -> str | None:
        """What the script did at its own capacity that it did not do at the small ones."""
        (trial, curve), (_, largest) = self.configured, forecast.line.trials[-1]
        memory = memory_in(curve, forecast.line.on_gpu)
        held = memory.peak(memory.whole) if memory else 0
        if trial.status == "memory_limit" and not trial.gpu_exhausted and not forecast.line.on_gpu:
            held = trial.memory_limit
        if held > LEVEL_FACTOR * forecast.interval[1] + LEVEL_MARGIN:
            return "it held more than a full buffer would"
        if memory is None:
            return None
        end = float(largest["step"][-1])
        if _speeds_up(memory, end / 3, PACE_FACTOR_BY_TIME if self.context.by_time else PACE_FACTOR):
            return "it grew faster in its later steps"
        small_work = max(_work(largest, end / 12, end / 3), _work(largest, end / 2, end))
        if _work(curve, end / 2, end) > WORK_FACTOR * small_work + WORK_MARGIN_SECONDS / (end / 2):
            return "its later steps did far more work"
        return None

    def _why_not_full(self) -> str:
        for trial, _ in self.small:
            if trial.status in ("crashed", "skipped"):
                return f"the trial with {self.capacity.name} at {trial.capacity:,} failed: {trial.detail}"
        if self.capacity.value < FEWEST_CAPACITIES:
            return f"{self.capacity.name} is too small to try smaller values"
        return "too few smaller buffers were seen to fill"

    def _without_forecast(self, why: str) -> Verdicts:
        """Growth may still be the buffer's, unless it was seen to go on as fast with a small one."""
        sentence = f"There is no forecast, because {why.removesuffix('.')}."
        pace = late_pace(self.configured[1])
        is_not_the_buffer = len(self._sampled) > 1 and all(
            late_pace(curve) > UNCHANGED_PACE * pace and _ran_to_the_end(trial, curve)
            for trial, curve in self._sampled
        )

        def doubted(part: Judgement) -> Judgement:
            if part.verdict != "leak" or part.count_rates or is_not_the_buffer:
                return part
            return part.undecided(
                f"Memory grows by {format_bytes(part.rate or 0)} a {self.context.axis.unit}, which may be "
                "the buffer filling. Run more steps, which allows larger capacities, to settle it."
            )

        host, gpu = self.alone.host, self.alone.gpu
        return Verdicts(host and doubted(host).adding(sentence), gpu and doubted(gpu))


def _ran_to_the_end(trial: Trial, curve: Curve) -> bool:
    """A loop whose length follows the capacity may end before any buffer is full."""
    return trial.status != "ok" or (not is_empty(curve) and curve["step"][-1] > (trial.max_steps or 0) / 2)


def _early_and_late(memory: Memory, early_end: float) -> tuple[Trend, Trend] | None:
    steps, values, smallest = memory.steps, memory.leading.values[:-1], memory.leading.smallest
    early = int(np.searchsorted(steps, early_end, side="right"))
    first, last = window_start(steps[: max(early, 1)], 3 / 4), window_start(steps, 1 / 3)
    if first is None or last is None:
        return None
    return fit_trend(steps[:early], values[:early], first, smallest), fit_trend(steps, values, last, smallest)


def _speeds_up(memory: Memory, early_end: float, factor: float) -> bool:
    early, late = _early_and_late(memory, early_end) or (None, None)
    return bool(
        early and late and late.shape == "steady" and late.interval[0] > factor * max(early.interval[1], 0)
    )


def _slows_down(memory: Memory) -> bool:
    """As a cache does that has seen most of its keys. Nothing says when that would be full."""
    early, late = _early_and_late(memory, memory.steps[-1] / 3) or (None, None)
    return bool(
        early and late and late.shape != "steady" and late.interval[1] < SLOWED_PACE * early.interval[0]
    )


def _work(curve: Curve, first: float, last: float) -> float:
    """CPU seconds a step."""
    spent = np.interp([first, last], curve["step"][:-1], curve["cpu_seconds"][:-1])
    return float(spent[1] - spent[0]) / (last - first)
