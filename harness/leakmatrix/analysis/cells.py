"""What a cell's trials show together."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from leakmatrix.analysis.axis import Axis
from leakmatrix.analysis.gpu import join, judge_gpu, never_on_gpu
from leakmatrix.analysis.judgement import Judgement
from leakmatrix.analysis.series import margin_of_mean
from leakmatrix.analysis.verdict import Context, judge_curve
from leakmatrix.runs.curves import is_empty
from leakmatrix.runs.records import StoredCell, Thresholds, Trial
from leakmatrix.runs.steps import describe_step
from leakmatrix.units import format_bytes


@dataclass(frozen=True)
class JudgedCell:
    stored: StoredCell
    judgement: Judgement | None
    # The two memories on their own. Without a GPU, `host` is the judgement.
    host: Judgement | None
    gpu: Judgement | None = None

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
            self.judgement.reason if self.judgement else None,
            self.step if is_surprise else None,
        ]
        return " ".join(filter(None, parts))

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
        times = [float(curve[column][-1]) for curve in self.stored.curves if not is_empty(curve)]
        return statistics.fmean(times) if times else None


def judge_cell(stored: StoredCell, thresholds: Thresholds) -> JudgedCell:
    trials = list(zip(stored.record.trials, stored.curves, strict=True))
    on_gpu = [(trial, curve) for trial, curve in trials if trial.device == "gpu"]
    context = Context(thresholds, stored.record.is_by_time, ends_after_script=stored.record.is_nested)
    host = _pool(
        (judge_curve(curve, _for_host(context, trial)) for trial, curve in on_gpu or trials), context.axis
    )
    gpu = _pool((judge_gpu(curve, _for_gpu(context, trial)) for trial, curve in on_gpu), context.axis)
    cell = JudgedCell(stored, join(host, gpu) if host and gpu else host, host, gpu)
    return replace(cell, judgement=never_on_gpu(host)) if host and cell.missed_its_gpu else cell


def _for_host(context: Context, trial: Trial) -> Context:
    ran_out = trial.status == "memory_limit" and not trial.gpu_exhausted
    return replace(
        context, memory=trial.host.memory_bytes, limit_advice="Raise --memory-limit" if ran_out else None
    )


def _for_gpu(context: Context, trial: Trial) -> Context:
    advice = "Use a card with more memory" if trial.gpu_exhausted else None
    return replace(context, memory=trial.gpu.memory_bytes if trial.gpu else None, limit_advice=advice)


def _pool(by_trial: Iterable[Judgement | None], axis: Axis) -> Judgement | None:
    """The middle trial gives the verdict and its words, and all that were decided give the rate."""
    judgements = [judgement for judgement in by_trial if judgement]
    fitted = [judgement for judgement in judgements if judgement.interval]
    if len(fitted) < 2:
        return next(iter(fitted or judgements), None)
    decided = [judgement for judgement in fitted if judgement.verdict != "inconclusive"]
    ranked = sorted(decided or fitted, key=lambda judgement: judgement.rate or 0)
    rate, margin = _mean_rate(ranked)
    pooled = replace(
        ranked[len(ranked) // 2],
        rate=rate,
        interval=(rate - margin, rate + margin),
        surely_grows=all(judgement.surely_grows for judgement in ranked),
    )
    verdicts = ", ".join(judgement.verdict for judgement in fitted)
    leaks = sum(judgement.verdict == "leak" for judgement in decided)
    if decided and (0 < leaks < len(decided) or len(decided) <= len(fitted) / 2):
        return pooled.undecided(f"The trials disagree ({verdicts}). Run more steps to settle it.")
    if pooled.verdict == "flat" and len(decided) < len(fitted) and rate > margin:
        return pooled.undecided(f"The trials ({verdicts}) rise on average. Run more steps to settle it.")
    mean = f"; on average {format_bytes(rate)} a {axis.unit}" if pooled.grows_in_bytes else ""
    return replace(pooled, reason=f"{pooled.reason.removesuffix('.')} (trials: {verdicts}{mean}).")


def _mean_rate(judgements: list[Judgement]) -> tuple[float, float]:
    """With the wider of two margins: the trials' own, combined, and that of their differences."""
    rates = np.array([judgement.rate for judgement in judgements], dtype=np.float64)
    own = [(high - low) / 2 for judgement in judgements for low, high in [judgement.interval or (0, 0)]]
    between = margin_of_mean(rates) if len(rates) > 1 else 0
    return float(rates.mean()), max(math.hypot(*own) / len(own), between)
