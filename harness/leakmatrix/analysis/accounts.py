"""Puts all that the process tree gained down to something."""

import itertools

import numpy as np
from msgspec import Struct

from leakmatrix.analysis import thresholds
from leakmatrix.analysis.judgement import Source
from leakmatrix.analysis.signals import signal
from leakmatrix.store.curves import Curve, Series
from leakmatrix.store.records import Reading, Trial


class Accounts(Struct, frozen=True):
    """Resident bytes, which add up to what the tree held at its end. A part is None where it was not seen."""

    start_up: float
    steps: float
    between: float | None
    after: float | None
    garbage: float | None
    shared: float | None
    children: float
    freed: float | None
    # What came after the last sample of a trial that was stopped.
    remainder: float | None


def is_notable_gain(gain: float, held: float) -> bool:
    return gain >= max(thresholds.NOTABLE_GAIN, thresholds.NOTABLE_GAIN_SHARE * held)


def reading_at(trial: Trial, place: str) -> Reading | None:
    return next((each for each in reversed(trial.readings) if each.place == place), None)


def gaps_between_steps(trial: Trial, curve: Curve) -> list[tuple[Reading, Reading]]:
    """From each end of the inner loop to its next start. Empty unless all of them were read."""
    last = reading_at(trial, "leave")
    if last is None or (last.step != curve.step[-1] and trial.status == "ok" and not trial.max_steps):
        return []
    pairs = itertools.pairwise(trial.readings)
    return [(left, back) for left, back in pairs if left.place == "leave" and back.place in ("enter", "end")]


def _known(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def draw_up(trial: Trial, curve: Curve, plain: Curve | None) -> Accounts:
    held = signal(curve, "anonymous_memory").values
    children, shared = _gain(curve.children_anon_bytes), _known(_gain(curve.shared_bytes))
    own = _gain(held) - children - (shared or 0)
    gaps = gaps_between_steps(trial, curve)
    between = sum(back.held_bytes - left.held_bytes for left, back in gaps) if gaps else None
    # What trimming could not give back, such as the tops of other threads' arenas.
    not_live = own - _gain(signal(curve, "live_bytes").values)
    stuck = _known(np.maximum(0, np.minimum(not_live, _gain(curve.malloc_free_bytes))))
    collected, trimmed = _taken_by_samples(curve, plain)
    at_exit, at_stop = reading_at(trial, "exit"), reading_at(trial, "stop")
    # With the collector off, garbage stays among the steps' gain until Python's exit shows what it was.
    left = min(at_exit.collected_bytes or 0, max(own, 0)) if at_exit and collected is None else 0
    return Accounts(
        start_up=float(held[0]),
        steps=own - (between or 0) - (stuck or 0) - left,
        between=between,
        after=at_exit.held_bytes + left - float(held[-1]) if at_exit else None,
        garbage=left or collected,
        shared=shared,
        children=children,
        freed=None if stuck is None else stuck + (trimmed or 0),
        remainder=at_stop.held_bytes - float(held[-1]) if at_stop else 0 if at_exit else None,
    )


def _gain(values: Series) -> float:
    return float(values[-1] - values[0])


def _taken_by_samples(curve: Curve, plain: Curve | None) -> tuple[float | None, float | None]:
    """By collecting and by trimming. Only a plain trial shows what that comes to over all the steps."""
    collected, trimmed = _known(curve.collected_bytes[-1]), _known(curve.trimmed_bytes[-1])
    if plain is None or collected is None:
        # The garbage is among what was then trimmed.
        return collected, trimmed and max(0.0, trimmed - (collected or 0))

    def beyond(source: Source) -> float:
        measured = np.interp(plain.step[-1], curve.step, signal(curve, source).values)
        return max(0.0, float(signal(plain, source).values[-1] - measured))

    garbage = min(beyond("live_bytes"), beyond("anonymous_memory"))
    return garbage, beyond("anonymous_memory") - garbage
