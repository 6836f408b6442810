"""What several trials of one script show together."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from leakmatrix.analysis.axis import Axis
from leakmatrix.analysis.gpu import join, judge_gpu
from leakmatrix.analysis.judgement import Judgement
from leakmatrix.analysis.series import margin_of_mean
from leakmatrix.analysis.verdict import Context, judge_curve
from leakmatrix.runs.curves import Curve
from leakmatrix.runs.records import Trial
from leakmatrix.units import format_estimate

SAME_RATE = 1.1


@dataclass(frozen=True)
class Verdicts:
    """On each of the two memories."""

    host: Judgement | None
    gpu: Judgement | None = None

    @property
    def joint(self) -> Judgement | None:
        return join(self.host, self.gpu) if self.host and self.gpu else self.host

    def of(self, on_gpu: bool) -> Judgement | None:
        return self.gpu if on_gpu else self.host


def judge_trials(trials: Sequence[tuple[Trial, Curve]], context: Context) -> Verdicts:
    on_gpu = [(trial, curve) for trial, curve in trials if trial.device == "gpu"]
    host = (judge_curve(curve, _for_host(context, trial)) for trial, curve in on_gpu or trials)
    gpu = (judge_gpu(curve, _for_gpu(context, trial)) for trial, curve in on_gpu)
    return Verdicts(_pool(host, context.axis), _pool(gpu, context.axis))


def _for_host(context: Context, trial: Trial) -> Context:
    ran_out = trial.status == "memory_limit" and not trial.gpu_exhausted
    # When memory would be gone with a smaller buffer is no use to anyone.
    memory = None if trial.capacity else trial.host.memory_bytes
    return replace(context, memory=memory, limit_advice="Raise --memory-limit" if ran_out else None)


def _for_gpu(context: Context, trial: Trial) -> Context:
    advice = "Use a card with more memory" if trial.gpu_exhausted else None
    memory = trial.gpu.memory_bytes if trial.gpu and not trial.capacity else None
    return replace(context, memory=memory, limit_advice=advice)


def _pool(by_trial: Iterable[Judgement | None], axis: Axis) -> Judgement | None:
    """The middle trial gives the verdict and its words, and all that were decided give the rate."""
    judgements = [judgement for judgement in by_trial if judgement]
    fitted = [judgement for judgement in judgements if judgement.interval]
    if len(fitted) < 2:
        return next(iter(fitted or judgements), None)
    decided = [judgement for judgement in fitted if judgement.verdict != "inconclusive"]
    ranked = sorted(decided or fitted, key=lambda judgement: judgement.rate or 0)
    rate, margin = _mean_rate(ranked)
    straddles = _differ_only_in_speed(ranked)
    if straddles:
        ranked.sort(key=lambda judgement: judgement.verdict == "leak")
    pooled = replace(
        ranked[len(ranked) // 2],
        rate=rate,
        interval=(rate - margin, rate + margin),
        surely_grows=all(judgement.surely_grows for judgement in ranked),
    )
    verdicts = ", ".join(judgement.verdict for judgement in fitted)
    leaks = sum(judgement.verdict == "leak" for judgement in decided)
    if decided and ((0 < leaks < len(decided) and not straddles) or len(decided) <= len(fitted) / 2):
        return pooled.undecided(f"The trials disagree ({verdicts}). Run more steps to settle it.")
    if pooled.verdict == "flat" and len(decided) < len(fitted) and rate > margin:
        return pooled.undecided(f"The trials ({verdicts}) rise on average. Run more steps to settle it.")
    mean = (
        f"; on average {format_estimate(rate, pooled.interval)} a {axis.unit}"
        if pooled.grows_in_bytes
        else ""
    )
    return replace(pooled, reason=f"{pooled.reason.removesuffix('.')} (trials: {verdicts}{mean}).")


def _differ_only_in_speed(ranked: list[Judgement]) -> bool:
    """The same growth falls on both sides of the hourly trickle line as the machine's load changes."""
    return (
        {judgement.verdict for judgement in ranked} == {"trickle", "leak"}
        and not any(judgement.count_rates for judgement in ranked)
        and (ranked[-1].rate or 0) <= SAME_RATE * (ranked[0].rate or 0)
    )


def _mean_rate(judgements: list[Judgement]) -> tuple[float, float]:
    """With the wider of two margins: the trials' own, combined, and that of their differences."""
    rates = np.array([judgement.rate for judgement in judgements], dtype=np.float64)
    own = [(high - low) / 2 for judgement in judgements for low, high in [judgement.interval or (0, 0)]]
    between = margin_of_mean(rates) if len(rates) > 1 else 0
    return float(rates.mean()), max(math.hypot(*own) / len(own), between)
