"""What several trials of one script show together."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from leakmatrix.analysis import thresholds
from leakmatrix.analysis.accounts import reading_at
from leakmatrix.analysis.curves import judge_curve
from leakmatrix.analysis.evidence import CellEvidence, TrialsEvidence
from leakmatrix.analysis.gpu import judge_gpu
from leakmatrix.analysis.judgement import PRECEDENCE, Context, Judgement
from leakmatrix.analysis.rules import decide
from leakmatrix.analysis.series import margin_of_mean
from leakmatrix.store.curves import Curve
from leakmatrix.store.records import Trial


class Verdicts(Struct, frozen=True):
    """On each of the two memories."""

    host: Judgement | None
    gpu: Judgement | None = None

    @property
    def joint(self) -> Judgement | None:
        return join(self.host, self.gpu) if self.host and self.gpu else self.host

    def of(self, on_gpu: bool) -> Judgement | None:
        return self.gpu if on_gpu else self.host


def join(host: Judgement, gpu: Judgement) -> Judgement:
    leading, other = sorted(
        (gpu, host), key=lambda part: (PRECEDENCE.index(part.verdict), part.rate or 0), reverse=True
    )
    return decide(CellEvidence(other, basis=leading))


def judge_trials(trials: Sequence[tuple[Trial, Curve]], context: Context) -> Verdicts:
    on_gpu = [(trial, curve) for trial, curve in trials if trial.device == "gpu"]
    host = (judge_curve(curve, for_host(context, trial)) for trial, curve in on_gpu or trials)
    gpu = (judge_gpu(curve, _for_gpu(context, trial)) for trial, curve in on_gpu)
    return Verdicts(_pool(host), _pool(gpu))


def for_host(context: Context, trial: Trial) -> Context:
    ran_out = trial.status == "memory_limit" and not trial.gpu_exhausted
    # When memory would be gone with a smaller buffer is no use to anyone.
    memory = None if trial.capacity else trial.host.memory_bytes
    return replace(
        context,
        memory=memory,
        ran_out="host" if ran_out else None,
        ends_after_script=context.ends_after_script and reading_at(trial, "end") is None,
    )


def _for_gpu(context: Context, trial: Trial) -> Context:
    memory = trial.gpu.memory_bytes if trial.gpu and not (trial.capacity or context.has_cap) else None
    return replace(context, memory=memory, ran_out="gpu" if trial.gpu_exhausted else None)


def _pool(by_trial: Iterable[Judgement | None]) -> Judgement | None:
    """The middle trial gives the verdict, and all that were decided give the rate."""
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
    surely = all(judgement.surely_grows for judgement in ranked)
    return decide(TrialsEvidence(fitted, rate, margin, surely, straddles, basis=ranked[len(ranked) // 2]))


def _differ_only_in_speed(ranked: list[Judgement]) -> bool:
    return (
        {judgement.verdict for judgement in ranked} == {"trickle", "leak"}
        and not any(judgement.count_rates for judgement in ranked)
        and (ranked[-1].rate or 0) <= thresholds.SAME_RATE * (ranked[0].rate or 0)
    )


def _mean_rate(judgements: list[Judgement]) -> tuple[float, float]:
    """With the wider of two margins: the trials' own, combined, and that of their differences."""
    rates = np.array([judgement.rate for judgement in judgements], dtype=np.float64)
    own = [(high - low) / 2 for judgement in judgements for low, high in [judgement.interval or (0, 0)]]
    between = margin_of_mean(rates) if len(rates) > 1 else 0
    return float(rates.mean()), max(math.hypot(*own) / len(own), between)
