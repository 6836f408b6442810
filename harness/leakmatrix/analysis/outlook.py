"""Where a curve is heading: the level at which it settled, or the point where memory runs out."""

from dataclasses import replace

import numpy as np

from leakmatrix.analysis.axis import Axis
from leakmatrix.analysis.judgement import Exhaustion, Judgement, Plateau
from leakmatrix.runs.curves import Curve, Series
from leakmatrix.units import format_bytes, format_duration, format_limit


def add_outlook(
    judgement: Judgement, curve: Curve, judged: Series, total: Series, memory: int | None, axis: Axis
) -> Judgement:
    """`judged` is the series behind the verdict, and `total` all that the process holds of `memory`."""
    steps = curve["step"]
    if judgement.verdict != "leak" and judgement.source:
        late = steps >= 0.75 * steps[-1]
        level, whole = float(np.median(judged[late])), float(np.median(total[late]))
        gained = max(level - judged[0], whole - total[0], 0)
        return replace(judgement, plateau=Plateau(whole, float(gained), max(0.0, level - judged[1])))
    if not (judgement.verdict == "leak" and judgement.grows_in_bytes and judgement.rate and memory):
        return judgement

    # The last sample may come after the loop has let go of everything.
    last_step = max(0.0, memory - total[-2]) / judgement.rate + steps[-2]
    exhaustion = Exhaustion(memory, float(last_step), seconds_until(last_step, curve))
    is_on_card = (judgement.source or "").startswith("gpu")
    owner = f"card's {format_limit(memory)}" if is_on_card else f"machine's {format_bytes(memory)}"
    sentence = f"At that rate the {owner} would be gone after about {describe_span(exhaustion, axis)}."
    return replace(judgement, exhaustion=exhaustion).adding(sentence)


def seconds_until(step: float, curve: Curve) -> float | None:
    """At the pace of the curve's second half."""
    steps = curve["step"]
    middle = int(np.searchsorted(steps, steps[-1] / 2)) - 1
    pace = (curve["seconds"][-1] - curve["seconds"][middle]) / (steps[-1] - steps[middle])
    return float(step * pace) if np.isfinite(pace) else None


def describe_span(exhaustion: Exhaustion, axis: Axis) -> str:
    spans = [] if axis.by_time else [axis.length(float(f"{exhaustion.steps:.2g}"))]
    spans += [] if exhaustion.seconds is None else [format_duration(exhaustion.seconds)]
    return ", or ".join(spans)
