"""What a script does without our collections and trims: its garbage, and memory that is free but resident."""

import numpy as np
from msgspec import Struct

from leakmatrix.analysis import thresholds
from leakmatrix.analysis.accounts import is_notable_gain
from leakmatrix.analysis.series import largest_fall, late_level, median
from leakmatrix.analysis.signals import signal
from leakmatrix.store.curves import Curve
from leakmatrix.store.records import StoredCell, Trial

FEWER_ARENAS = {"MALLOC_ARENA_MAX": "1"}
# glibc raises both by itself, up to 32 and 64 MiB, unless they are set.
LOW_THRESHOLDS = {"MALLOC_MMAP_THRESHOLD_": "65536", "MALLOC_TRIM_THRESHOLD_": "131072"}
REMEDIES = (FEWER_ARENAS, LOW_THRESHOLDS)


class Attempt(Struct, frozen=True):
    # One of `REMEDIES`, or empty for trimming, which the measurement itself has tried.
    variables: dict[str, str]
    resident: float
    allocator: str = "glibc"


class Freed(Struct, frozen=True):
    """Memory that malloc keeps, out of all that the process has resident at its end and had at its peak."""

    size: float
    resident: float
    peak: float
    attempts: list[Attempt]
    trimmed: Attempt

    def helps(self, attempt: Attempt) -> bool:
        return self.resident - attempt.resident >= thresholds.REMEDIED_SHARE * self.size

    @property
    def cure(self) -> Attempt | None:
        """A variable, which needs no change to the script."""
        return next(filter(self.helps, self.attempts), None)


class Garbage(Struct, frozen=True):
    """What the plain trial held beyond the measurement."""

    # Between two collections.
    rate: float
    size: float
    # How often the collector took back a real share of it.
    collections: int
    # Nothing in the trial shows that it has a ceiling.
    piles_up: bool


def _is_notable(size: float, resident: float) -> bool:
    return size >= max(thresholds.NOTABLE_FREED, thresholds.NOTABLE_FREED_SHARE * resident)


def may_hide_memory(trial: Trial, curve: Curve) -> bool:
    """Whether the samples collected or trimmed so much that a plain trial is worth its time."""
    if len(curve.step) < thresholds.FEWEST_SAMPLES:
        return False
    collected = float(np.nansum(curve.collected_bytes[curve.step > curve.step[-1] / 2]))
    free = late_level(curve.step, np.fmax(curve.malloc_free_bytes, curve.trimmed_bytes))
    return collected >= _smallest_garbage(trial) or _is_notable(
        free, late_level(curve.step, curve.anon_bytes) + free
    )


def plain_trial(stored: StoredCell) -> tuple[Trial, Curve] | None:
    return next((pair for pair in _usable(stored) if not pair[0].remedy), None)


def _usable(stored: StoredCell) -> list[tuple[Trial, Curve]]:
    return [
        (trial, curve) for trial, curve in stored.plain_trials if len(curve.step) > 2 and not trial.has_failed
    ]


def find_garbage(measured: Curve, trial: Trial, plain: Curve) -> Garbage | None:
    # The last sample may come after the script has let go of everything.
    steps, live = plain.step[:-1], signal(plain, "live_bytes").values[:-1]
    extra = live - np.interp(steps, measured.step, signal(measured, "live_bytes").values)
    size, middle = float(extra.max()), min(int(np.searchsorted(steps, steps[-1] / 2)), len(steps) - 2)
    smallest = _smallest_garbage(trial)
    if size < smallest or not np.isfinite(plain.malloc_bytes).all():
        return None
    collections = int((np.diff(extra) < -thresholds.COLLECTED_SHARE * size).sum())
    rate = median((np.diff(extra) / np.diff(steps))[middle:])
    is_rising = rate * (steps[-1] - steps[middle]) >= smallest
    is_uncollected = (
        largest_fall(extra) < thresholds.COLLECTED_SHARE * size and extra[-1] - extra[middle] >= smallest
    )
    # One collection does not show how far apart they are.
    is_seldom = collections == 1 and is_notable_gain(size, plain.anon_bytes.max())
    return Garbage(rate, size, collections, bool(is_rising and (is_uncollected or is_seldom)))


def _smallest_garbage(trial: Trial) -> int:
    return thresholds.ALLOCATOR_CACHES if trial.gc_thresholds else thresholds.NOTABLE_GARBAGE


def find_freed(stored: StoredCell, measured: Curve, plain: Curve, garbage: Garbage | None) -> Freed | None:
    unused = plain.anon_bytes - signal(plain, "live_bytes").values
    size, resident = (
        late_level(plain.step, np.minimum(plain.malloc_free_bytes, unused)),
        late_level(plain.step, plain.anon_bytes),
    )
    # The space that the last collection emptied is about to be filled again.
    if not _is_notable(size - (garbage.size if garbage else 0), resident):
        return None
    attempts = [
        Attempt(remedy, late_level(curve.step, curve.anon_bytes))
        for remedy in REMEDIES
        for tried, curve in _usable(stored)
        if tried.remedy == remedy
    ]
    peak = max(float(np.fmax(plain.peak_bytes - plain.children_anon_bytes, plain.anon_bytes).max()), resident)
    trimmed = Attempt(
        {}, late_level(measured.step, measured.anon_bytes), stored.record.trials[0].allocator or "glibc"
    )
    return Freed(size, resident, peak, attempts, trimmed)
