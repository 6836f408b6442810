"""What a cell's trials show together."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass, replace

from leakmatrix.analysis.gpu import join, judge_gpu, never_on_gpu
from leakmatrix.analysis.verdict import Judgement, judge_curve
from leakmatrix.runs.records import StoredCell, Thresholds


@dataclass(frozen=True)
class JudgedCell:
    stored: StoredCell
    judgement: Judgement | None
    # The two memories on their own. Without a GPU, `host` is the judgement.
    host: Judgement | None
    gpu: Judgement | None = None

    @property
    def reason(self) -> str:
        """How the cell ended, where that was not well, and then what its samples show."""
        _, detail = self.stored.record.ending()
        return " ".join(filter(None, [detail, self.judgement.reason if self.judgement else None]))

    @property
    def missed_its_gpu(self) -> bool:
        return (
            self.host is not None
            and self.gpu is None
            and any(trial.gpu for trial in self.stored.record.trials)
        )

    @property
    def loop_cpu_seconds(self) -> float | None:
        times = [float(curve["cpu_seconds"].iloc[-1]) for curve in self.stored.curves if not curve.empty]
        return statistics.fmean(times) if times else None


def judge_cell(stored: StoredCell, thresholds: Thresholds) -> JudgedCell:
    trials = list(zip(stored.record.trials, stored.curves, strict=True))
    on_gpu = [(trial, curve) for trial, curve in trials if trial.device == "gpu"]
    host = _pool(
        judge_curve(curve, "ok" if trial.gpu_exhausted else trial.status, thresholds)
        for trial, curve in on_gpu or trials
    )
    gpu = _pool(judge_gpu(curve, trial.gpu_exhausted, thresholds) for trial, curve in on_gpu)
    cell = JudgedCell(stored, join(host, gpu) if host and gpu else host, host, gpu)
    return replace(cell, judgement=never_on_gpu(host)) if host and cell.missed_its_gpu else cell


def _pool(by_trial: Iterable[Judgement | None]) -> Judgement | None:
    """The middle trial speaks for all, with an interval that covers every trial's."""
    judgements = [judgement for judgement in by_trial if judgement]
    fitted = [judgement for judgement in judgements if judgement.interval]
    if len(fitted) < 2:
        return next(iter(fitted or judgements), None)
    decided = [judgement for judgement in fitted if judgement.verdict != "inconclusive"]
    ranked = sorted(decided or fitted, key=lambda judgement: judgement.rate or 0)
    bounds = [bound for judgement in ranked for bound in judgement.interval or ()]
    pooled = replace(
        ranked[len(ranked) // 2],
        interval=(min(bounds), max(bounds)),
        surely_grows=all(judgement.surely_grows for judgement in ranked),
    )
    verdicts = ", ".join(judgement.verdict for judgement in fitted)
    leaks = sum(judgement.verdict == "leak" for judgement in decided)
    if decided and (0 < leaks < len(decided) or len(decided) <= len(fitted) / 2):
        reason = f"The trials disagree ({verdicts}). Run more steps to settle it."
        return replace(pooled, verdict="inconclusive", reason=reason, kinds=[], surely_grows=False)
    return replace(pooled, reason=f"{pooled.reason.removesuffix('.')} (trials: {verdicts}).")
