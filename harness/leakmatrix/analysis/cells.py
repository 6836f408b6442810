"""What a cell's trials show together."""

import statistics
from dataclasses import dataclass, replace
from functools import cached_property

from leakmatrix.analysis.axis import Axis
from leakmatrix.analysis.capacity import Buffer
from leakmatrix.analysis.caps import describe_caps
from leakmatrix.analysis.explanation import Explanation
from leakmatrix.analysis.forecast import Forecast
from leakmatrix.analysis.gpu import never_on_gpu
from leakmatrix.analysis.judgement import Judgement
from leakmatrix.analysis.trials import judge_trials
from leakmatrix.analysis.verdict import Context
from leakmatrix.analysis.window import Window, choose_window
from leakmatrix.runs.curves import is_empty
from leakmatrix.runs.records import StoredCell, Thresholds
from leakmatrix.runs.steps import describe_step


@dataclass(frozen=True)
class JudgedCell:
    stored: StoredCell
    judgement: Judgement | None
    # The two memories on their own. Without a GPU, `host` is the judgement.
    host: Judgement | None
    gpu: Judgement | None = None
    forecast: Forecast | None = None

    @property
    def axis(self) -> Axis:
        return Axis(self.stored.record.is_by_time)

    @property
    def step(self) -> str:
        return describe_step(self.stored.record, self.stored.source)

    @property
    def reason(self) -> str:
        """How the cell ended, where that was not well, and then what its samples show."""
        _, detail = self.stored.record.ending()
        is_surprise = self.stored.record.step_note or self.stored.record.is_by_time
        parts = [
            detail,
            "Some of its samples are lost." if self.stored.has_lost_samples else None,
            self.judgement.reason if self.judgement else None,
            self._about_caps(),
            self.step if is_surprise else None,
        ]
        return " ".join(filter(None, parts))

    @cached_property
    def window(self) -> Window | None:
        if not (self.judgement and self.stored.as_configured):
            return None
        is_bounded, by_time = self.judgement.verdict == "bounded", self.axis.by_time
        curve = self.stored.as_configured[0][1]
        return choose_window(curve, self.host, self.gpu, is_bounded=is_bounded, by_time=by_time)

    @cached_property
    def explanation(self) -> Explanation | None:
        trial = self.stored.record.inspected
        if not (trial and trial.inspection and self.window):
            return None
        has_holes = self.host is not None and self.host.source == "heap_size"
        return Explanation(self.window, trial.inspection, has_holes)

    @property
    def may_be_capped(self) -> bool:
        """It was still growing when it ended, but into a container that has a cap."""
        is_open = self.judgement is not None and self.judgement.verdict != "bounded" and not self.forecast
        return is_open and self.explanation is not None and bool(self.explanation.capped)

    def _about_caps(self) -> str | None:
        return (
            describe_caps(self.explanation, self.stored.source, self.axis)
            if self.explanation and self.may_be_capped
            else None
        )

    @property
    def leaks(self) -> bool:
        return self.judgement is not None and self.judgement.verdict == "leak"

    @property
    def rate(self) -> float:
        """For ranking cells, so 0 where it is unknown."""
        return (self.judgement and self.judgement.rate) or 0

    @property
    def is_comparable(self) -> bool:
        """A script that crashed did not do all of its work, unless a leak is what ended it."""
        was_cut_off = self.stored.record.ending()[0] in ("crashed", "skipped") or self.stored.has_lost_samples
        return self.judgement is not None and not self.missed_its_gpu and (self.leaks or not was_cut_off)

    @property
    def has_answer(self) -> bool:
        return self.is_comparable and self.judgement is not None and self.judgement.verdict != "inconclusive"

    @property
    def missed_its_gpu(self) -> bool:
        return (
            self.host is not None
            and self.gpu is None
            and any(trial.gpu for trial in self.stored.record.trials)
        )

    @property
    def loop_seconds(self) -> float | None:
        return self._mean_total("seconds")

    @property
    def loop_cpu_seconds(self) -> float | None:
        return self._mean_total("cpu_seconds")

    def _mean_total(self, column: str) -> float | None:
        times = [float(curve[column][-1]) for _, curve in self.stored.as_configured if not is_empty(curve)]
        return statistics.fmean(times) if times else None


def judge_cell(stored: StoredCell, thresholds: Thresholds, budget: int | None) -> JudgedCell:
    record, trials = stored.record, stored.as_configured
    context = Context(
        thresholds, record.is_by_time, ends_after_script=record.is_nested, has_buffer=bool(record.capacity)
    )
    verdicts, forecast = judge_trials(trials, context), None
    if record.capacity and trials:
        buffer = Buffer(record.capacity, trials[0], verdicts, stored.small_buffers, context, budget)
        verdicts, forecast = buffer.judge()
    cell = JudgedCell(stored, verdicts.joint, verdicts.host, verdicts.gpu, forecast)
    return replace(cell, judgement=never_on_gpu(cell.host)) if cell.host and cell.missed_its_gpu else cell
