"""What one curve shows, from all its signals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leakmatrix.analysis.axis import Axis
from leakmatrix.analysis.judgement import COUNTED, PRECEDENCE, Judgement, Kind
from leakmatrix.analysis.outlook import add_outlook
from leakmatrix.analysis.reader import Reader
from leakmatrix.analysis.series import window_start
from leakmatrix.analysis.signals import Signal, kept_since, rival_signals, signal
from leakmatrix.runs.curves import Curve, Series, is_empty
from leakmatrix.runs.records import Thresholds
from leakmatrix.units import MIB, format_bytes, format_estimate

FEWEST_STEPS = 8
FEWEST_SECONDS = 1
NOTABLE_GARBAGE = 8 * MIB
NOTABLE_LAST_RISE = 4 * MIB
# What a curve with no times is taken to have lasted, to hold it against the hourly trickle line.
ASSUMED_SECONDS = 60


@dataclass(frozen=True)
class Context:
    thresholds: Thresholds
    by_time: bool = False
    # The size of the memory that is judged, if known.
    memory: int | None = None
    # Set where that memory, or its limit, ran out.
    limit_advice: str | None = None
    # Which step was the last was known only when the script ended, so the last sample was taken then.
    ends_after_script: bool = False
    # The script is known to keep replacing the items of a buffer.
    has_buffer: bool = False

    @property
    def axis(self) -> Axis:
        return Axis(self.by_time)


def judge_curve(curve: Curve, context: Context) -> Judgement | None:
    """Host memory, in a curve of the probe's."""
    if is_empty(curve):
        return None
    judgement = judge_signals(curve, partial(rival_signals, curve), context, counts=list(COUNTED))
    if judgement.verdict == "inconclusive" and context.ends_after_script and len(curve["step"]) > 2:
        judgement = _look_past_the_ending(judgement, curve, context)
    if judgement.source == "heap_size" and judgement.verdict in ("leak", "inconclusive"):
        judgement = _look_past_holes(judgement, curve, context)
    live, resident = signal(curve, "live_bytes").values, signal(curve, "anonymous_memory").values
    judgement = _heed_last_rise(judgement, curve["step"], np.maximum(live, resident), context)
    # Memory that is allocated but not yet touched counts as live, and is not resident.
    widest = resident if judgement.source != "live_bytes" else live
    judgement = add_outlook(judgement, curve, widest, resident, context.memory, context.axis)
    return _mention_garbage(judgement, curve)


def judge_signals(
    curve: Curve, rivals: Callable[[int], list[Signal]], context: Context, counts: Sequence[Kind] = ()
) -> Judgement:
    """`rivals` gets the index where warm-up ends."""
    steps, axis = curve["step"], context.axis
    last = float(steps[-1])
    more = context.limit_advice or ("Run it for longer" if axis.by_time else "Run more steps")
    start = window_start(steps, 1 / 2)
    if start is None or last < (FEWEST_SECONDS if axis.by_time else FEWEST_STEPS):
        seen = f"{len(steps):,} sample{'s' * (len(steps) != 1)} over {axis.length(last)}"
        return Judgement(
            "inconclusive", f"There is too little to show a trend: {seen}. {more} to settle it.", last
        )

    reader = Reader(steps, start, axis, context.thresholds, *_pace(curve, start), more)
    judgements = [reader.judge_memory(signal) for signal in rivals(start)]
    judgement = _strongest(judgements or [Judgement("flat", "No count grows steadily.", last)])
    for kind in counts:
        judgement = reader.add_count(judgement, kind, curve[kind])
    if context.limit_advice and judgement.verdict not in ("leak", "inconclusive"):
        return judgement.undecided(
            f"The samples up to {axis.at(last)} do not show what reached the memory limit. {more} to see it."
        )
    return judgement


def _pace(curve: Curve, start: int) -> tuple[float, str]:
    """The seconds that a step takes, and the name of an hour of them."""
    steps = curve["step"]
    for name, an_hour in (("cpu_seconds", "a CPU-hour"), ("seconds", "an hour")):
        if name in curve and np.isfinite(seconds := curve[name][-1] - curve[name][start]):
            return float(seconds / (steps[-1] - steps[start])), an_hour
    return ASSUMED_SECONDS / float(steps[-1]), "an hour if the recording took a minute"


def _strongest(judgements: list[Judgement]) -> Judgement:
    """The gravest verdict. Of equals the first wins, unless a later leak is clearly faster."""
    best = judgements[0]
    for other in judgements[1:]:
        graver = PRECEDENCE.index(other.verdict) > PRECEDENCE.index(best.verdict)
        faster = other.verdict == best.verdict == "leak" and (other.rate or 0) > 1.3 * (best.rate or 0)
        best = other if graver or faster else best
    return best


def _look_past_the_ending(undecided: Judgement, curve: Curve, context: Context) -> Judgement:
    """What follows the last step, such as saving a model, is no part of the trend."""
    before = {name: values[:-1] for name, values in curve.items()}
    found = judge_signals(before, partial(rival_signals, before), context, counts=list(COUNTED))
    return undecided if found.verdict in ("leak", "inconclusive") else replace(found, steps=undecided.steps)


def _holes_have_eased(curve: Curve) -> bool:
    heap, steps = signal(curve, "heap_size").values, curve["step"]
    return kept_since(heap, int(np.searchsorted(steps, steps[-1] / 2))) < kept_since(heap, 1) / 4


def _look_past_holes(holed: Judgement, curve: Curve, context: Context) -> Judgement:
    """Holes grow without end only between things that are kept. Around a full ring they creep, then stop."""

    def rivals(start: int) -> list[Signal]:
        return [rival for rival in rival_signals(curve, start) if rival.source != "heap_size"]

    kept = judge_signals(curve, rivals, context, counts=list(COUNTED))
    if kept.surely_grows and kept.rate:
        rate = format_estimate(kept.rate, kept.interval)
        return holed.adding(f"Without the holes, it grows by {rate} a {context.axis.unit}.")
    is_creeping = holed.verdict == "inconclusive" and kept.verdict == "flat" and _holes_have_eased(curve)
    if context.has_buffer or is_creeping:
        return kept
    if kept.verdict == "bounded" and not holed.count_rates:
        return holed.undecided(
            f"{kept.reason} Holes in the heap still grow, as they can for a long while in a full buffer. "
            "Run more steps, or name the buffer's cap with --capacity, to settle it."
        )
    return holed


def _heed_last_rise(judgement: Judgement, steps: Series, values: Series, context: Context) -> Judgement:
    """Trends leave out a stray last sample, but a leak can begin between the last two."""
    if judgement.verdict in ("leak", "inconclusive"):
        return judgement
    before = values[:-1][steps[:-1] >= min(steps[-1] / 2, steps[-2])]
    rise = float(values[-1] - before.max())
    if rise < max(NOTABLE_LAST_RISE, float(np.ptp(before))):
        return judgement
    what = f"Memory rose by {format_bytes(rise)} after {context.axis.at(steps[-2])}"
    if context.ends_after_script:
        return judgement.adding(f"{what}, perhaps in code that follows the last step.")
    return judgement.undecided(f"{what}, too late to tell a jump from a leak. Run more steps to settle it.")


def _mention_garbage(judgement: Judgement, curve: Curve) -> Judgement:
    """Each sample collects garbage, which hides growth that the user does see."""
    late = curve["collected_bytes"][len(curve["step"]) // 2 :]
    if np.isnan(late).all():
        is_off = (
            judgement.verdict == "leak"
            and not np.isnan(curve["pymalloc_bytes"] + curve["malloc_bytes"]).any()
        )
        return judgement.adding("The script has turned the garbage collector off.") if is_off else judgement
    garbage = float(np.nanmax(late))
    if judgement.verdict in ("leak", "inconclusive") or garbage < NOTABLE_GARBAGE:
        return judgement
    return replace(judgement, kinds=[*judgement.kinds, "garbage"]).adding(
        f"Up to {format_bytes(garbage)} of garbage waited for the collector, and more can in a normal run."
    )
