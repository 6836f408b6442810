"""Where a curve is heading: the level at which it settled, or the point where memory runs out."""

import numpy as np
from msgspec.structs import replace

from leakmatrix.analysis.judgement import Exhaustion, Judgement, Plateau
from leakmatrix.analysis.series import late_level
from leakmatrix.store.curves import Curve, Series


def add_outlook(
    judgement: Judgement, curve: Curve, judged: Series, total: Series, memory: int | None
) -> Judgement:
    """`judged` is the series behind the verdict, and `total` all that the process holds of `memory`."""
    steps = curve.step
    if judgement.verdict != "leak" and judgement.source:
        level, whole = late_level(steps, judged), late_level(steps, total)
        gained = max(level - judged[0], whole - total[0], 0)
        return replace(judgement, plateau=Plateau(whole, float(gained), max(0.0, level - judged[1])))
    has_one_rate = judgement.grows_in_bytes and judgement.rule != "speeding_up"
    if not (judgement.verdict == "leak" and has_one_rate and judgement.rate and memory):
        return judgement

    # The last sample may come after the loop has let go of everything.
    last_step = max(0.0, memory - total[-2]) / judgement.rate + steps[-2]
    exhaustion = Exhaustion(memory, float(last_step), seconds_until(last_step, curve))
    return replace(judgement, exhaustion=exhaustion)


def seconds_until(step: float, curve: Curve) -> float | None:
    """At the pace of the curve's second half."""
    steps = curve.step
    middle = int(np.searchsorted(steps, steps[-1] / 2)) - 1
    pace = (curve.seconds[-1] - curve.seconds[middle]) / (steps[-1] - steps[middle])
    return float(step * pace) if np.isfinite(pace) else None
