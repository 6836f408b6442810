"""What a cell's trials show together."""

import statistics
from dataclasses import dataclass, replace

from leakmatrix.analysis.verdict import Judgement, judge_curve
from leakmatrix.runs.records import StoredCell, Thresholds


@dataclass(frozen=True)
class JudgedCell:
    stored: StoredCell
    judgement: Judgement | None

    @property
    def reason(self) -> str:
        """How the cell ended, where that was not well, and then what its samples show."""
        _, detail = self.stored.record.ending()
        return " ".join(filter(None, [detail, self.judgement.reason if self.judgement else None]))

    @property
    def loop_cpu_seconds(self) -> float | None:
        times = [float(curve["cpu_seconds"].iloc[-1]) for curve in self.stored.curves if not curve.empty]
        return statistics.fmean(times) if times else None


def judge_cell(stored: StoredCell, thresholds: Thresholds) -> JudgedCell:
    trials = zip(stored.record.trials, stored.curves, strict=True)
    judgements = [judge_curve(curve, trial.status, thresholds) for trial, curve in trials]
    return JudgedCell(stored, _pool([judgement for judgement in judgements if judgement]))


def _pool(judgements: list[Judgement]) -> Judgement | None:
    """The middle trial speaks for all, with an interval that covers every trial's."""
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
