"""Puts all that the process tree gained down to something."""

import itertools

import numpy as np
from msgspec import Struct

from leakmatrix.analysis.signals import signal
from leakmatrix.store.curves import Curve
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
    held, live = signal(curve, "anonymous_memory").values, signal(curve, "live_bytes").values
    children = float(curve.children_anon_bytes[-1] - curve.children_anon_bytes[0])
    shared = _known(curve.shared_bytes[-1] - curve.shared_bytes[0])
    own = float(held[-1] - held[0]) - children - (shared or 0)
    gaps = gaps_between_steps(trial, curve)
    between = sum(back.held_bytes - left.held_bytes for left, back in gaps) if gaps else None
    # What trimming could not give back, such as the tops of other threads' arenas.
    stuck = _known(
        np.clip(
            own - (live[-1] - live[0]), 0, max(0, curve.malloc_free_bytes[-1] - curve.malloc_free_bytes[0])
        )
    )
    stuck = None if np.isnan(curve.malloc_free_bytes[-1]) else stuck

    # Our collections and trims took the rest. A plain trial shows how much that would have come to.
    garbage, trimmed = _known(curve.collected_bytes[-1]), _known(curve.trimmed_bytes[-1])
    if plain is not None and stuck is not None:
        extra = max(
            0.0, float(plain.anon_bytes[-1] - np.interp(plain.step[-1], curve.step, curve.anon_bytes))
        )
        uncollected = signal(plain, "live_bytes").values[-1] - np.interp(plain.step[-1], curve.step, live)
        garbage = float(np.clip(uncollected, 0, extra))
        trimmed = extra - garbage
    elif garbage and trimmed is not None:
        # The collected garbage is among what was then trimmed.
        trimmed = max(0.0, trimmed - garbage)
    at_exit, at_stop = reading_at(trial, "exit"), reading_at(trial, "stop")
    if at_exit and garbage is None:
        garbage = min(at_exit.collected_bytes or 0, max(own, 0))
        own -= garbage
        held = held - garbage * (curve.step > 0)
    return Accounts(
        start_up=float(held[0]),
        steps=own - (between or 0) - (stuck or 0),
        between=between,
        after=at_exit.held_bytes - float(held[-1]) if at_exit else None,
        garbage=garbage,
        shared=shared,
        children=children,
        freed=None if stuck is None else stuck + (trimmed or 0),
        remainder=at_stop.held_bytes - float(held[-1]) if at_stop else 0 if at_exit else None,
    )
