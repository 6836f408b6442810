"""How the memory of a full buffer depends on its capacity."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from leakmatrix.analysis import thresholds
from leakmatrix.analysis.series import largest_fall, median, median_slope, t_quantile
from leakmatrix.analysis.signals import Signal, driver_signal, gpu_signal, signal
from leakmatrix.store.curves import Curve, Series
from leakmatrix.store.records import Trial


class Memory(Struct, frozen=True):
    """Host or GPU memory in one curve, without the last sample, which may come after the loop."""

    steps: Series
    # By the allocators, which count to the byte, and all that the process holds.
    exact: Signal
    whole: Signal

    def late(self, of: Signal) -> tuple[Series, Series]:
        start = min(int(np.searchsorted(self.steps, self.steps[-1] / 2)), len(self.steps) - 2)
        return self.steps[start:], of.values[start : len(self.steps)]

    def pace(self, of: Signal) -> float:
        return max(0.0, median_slope(*self.late(of)))

    def peak(self, of: Signal, leak: float = 0) -> float:
        """A buffer that is cut back whenever it fills needs the tops of its teeth."""
        steps, values = self.late(of)
        return float((values - leak * steps).max())

    def doubt(self, of: Signal) -> float:
        """How far off the peak may be."""
        return max(2 * of.smallest, thresholds.MISSED_SHARE_OF_A_TOOTH * largest_fall(self.late(of)[1]))

    @property
    def leading(self) -> Signal:
        """The signal that shows a buffer filling, which is `whole` where an array is being touched."""
        steps, values = self.late(self.whole)
        unexplained = self.pace(self.whole) - thresholds.OVERHEAD_FACTOR * self.pace(self.exact)
        is_whole = unexplained * (steps[-1] - steps[0]) > max(
            self.whole.smallest, thresholds.RESIDENT_DRIFT * values[0]
        )
        return self.whole if is_whole else self.exact


def memory_in(curve: Curve, on_gpu: bool) -> Memory | None:
    if len(curve.step) <= thresholds.FEWEST_SAMPLES:
        return None
    steps = curve.step[:-1]
    if not on_gpu:
        return Memory(steps, signal(curve, "live_bytes"), signal(curve, "anonymous_memory"))
    allocator, driver = gpu_signal(curve, "gpu_allocator"), driver_signal(curve)
    exact, whole = allocator or driver, driver or allocator
    return Memory(steps, exact, whole) if exact and whole else None


def memories_in(curve: Curve) -> list[Memory]:
    return [memory for on_gpu in (False, True) if (memory := memory_in(curve, on_gpu))]


def is_usable(trial: Trial, curve: Curve) -> bool:
    """A script that crashes on a small buffer has not done the work that might leak."""
    return not trial.has_failed and bool(memories_in(curve))


def late_pace(curve: Curve) -> float:
    return sum(memory.pace(memory.leading) for memory in memories_in(curve))


def has_filled(pace: float, slowest: float, while_filling: float) -> bool:
    """A leak goes on at the same pace at every capacity, and an unfilled buffer adds to it."""
    return pace <= (1 + thresholds.PACE_TOLERANCE) * slowest + (1 - thresholds.LOST_PACE) * max(
        0, while_filling - slowest
    )


class CapacityLine(Struct, frozen=True):
    """Memory against capacity."""

    capacities: list[int]
    curves: list[Curve]
    on_gpu: bool
    # Whether the slope is that of all the memory held, and not the allocators'.
    is_whole: bool
    item: float
    margin: float
    # All that the process held at the largest capacity.
    held: float
    # What fragmentation added to an item. It comes and goes, so it counts only towards the upper end.
    fragmentation: float = 0
    # What an item adds to peaks between the samples, such as copies of the whole buffer.
    passing: float = 0
    # The same where the peaks are too scattered to be sure, which counts only towards the upper end.
    maybe_passing: float = 0

    @property
    def spread(self) -> float:
        return self.margin / self.item

    @property
    def most_added(self) -> float:
        """To an item, at the upper end."""
        return max(self.passing, self.maybe_passing, self.fragmentation)

    def at(self, capacity: int, side: int = 0) -> float:
        """`side` is -1 or 1 for an end of the interval."""
        further = capacity - self.capacities[-1]
        extra = (self.most_added if side > 0 else self.passing) * capacity
        return (
            self.held
            + extra
            + further * self.item
            + side * (abs(further) * self.margin + thresholds.RESIDENT_DRIFT * self.held)
        )


def fit_line(full: Sequence[tuple[Trial, Curve]], on_gpu: bool, leaks: bool) -> CapacityLine | None:
    """From trials in order of capacity. None where capacity makes no difference to this memory."""
    smallest = thresholds.SMALLEST_SHARE_OF_LARGEST * (full[-1][0].capacity or 0)
    alike = sum((trial.capacity or 0) >= smallest for trial, _ in full)
    trials = full[-max(alike, thresholds.FEWEST_CAPACITIES) :]
    # The smallest may hold less than a batch, so that the script never learns.
    choices = [trials, trials[1:]] if len(trials) > thresholds.FEWEST_CAPACITIES else [trials]
    lines = [line for choice in choices if (line := _fit(choice, on_gpu, leaks))]
    return min(lines, key=lambda line: line.spread + line.maybe_passing / line.item, default=None)


def _fit(trials: Sequence[tuple[Trial, Curve]], on_gpu: bool, leaks: bool) -> CapacityLine | None:
    memories = [memory for _, curve in trials if (memory := memory_in(curve, on_gpu))]
    if len(memories) < len(trials):
        return None
    fit = partial(
        CapacityLine, [trial.capacity or 0 for trial, _ in trials], [curve for _, curve in trials], on_gpu
    )
    capacities = np.array([trial.capacity for trial, _ in trials], dtype=np.float64)
    exact = _levels([(memory, memory.exact) for memory in memories], leaks)
    whole = _levels([(memory, memory.whole) for memory in memories], leaks)
    item, margin = _slope(capacities, exact, memories[-1].doubt(memories[-1].exact))
    wider, wider_margin = _slope(capacities, whole, memories[-1].doubt(memories[-1].whole))
    # Frames in shared memory, in a worker or in another allocator never show in live bytes.
    if (
        wider - wider_margin > thresholds.OVERHEAD_FACTOR * max(item, 0)
        and np.ptp(whole) > thresholds.RESIDENT_DRIFT * whole[0]
    ):
        return fit(True, wider, wider_margin, float(whole[-1]))
    if item * np.ptp(capacities) <= thresholds.SMALLEST_DIFFERENCE * memories[0].exact.smallest:
        return None
    line = fit(False, item, margin, float(whole[-1]))
    if on_gpu:
        return line
    fragmentation = 0 if leaks else _fragmentation_per_item(trials, memories, capacities, exact)
    line = replace(
        line, fragmentation=fragmentation if fragmentation > thresholds.NOTABLE_FRAGMENTATION * item else 0
    )
    return _with_peaks(
        line, capacities, np.array([trial.peak_bytes or 0 for trial, _ in trials], dtype=np.float64)
    )


def _with_peaks(line: CapacityLine, capacities: Series, peaks: Series) -> CapacityLine:
    drift = thresholds.RESIDENT_DRIFT * peaks[0]
    steepest, margin = _slope(capacities, peaks, drift)
    excess = steepest - thresholds.OVERHEAD_FACTOR * line.item
    if excess * np.ptp(capacities) <= drift:
        return line
    if excess <= margin:
        return replace(line, maybe_passing=steepest - line.item)
    return replace(
        line,
        passing=steepest - line.item,
        margin=max(line.margin, min(margin, thresholds.WIDEST_SPREAD * line.item)),
    )


def _fragmentation_per_item(
    trials: Sequence[tuple[Trial, Curve]], memories: Sequence[Memory], capacities: Series, live: Series
) -> float:
    heaps = [
        memory.peak(signal(curve, "heap_size")) for memory, (_, curve) in zip(memories, trials, strict=True)
    ]
    return _slope(capacities, np.array(heaps) - live, 0)[0]


def _levels(readings: Sequence[tuple[Memory, Signal]], leaks: bool) -> Series:
    leak = median(np.array([memory.pace(of) for memory, of in readings])) if leaks else 0
    return np.array([memory.peak(of, leak) for memory, of in readings])


def _slope(x: Series, y: Series, jitter: float) -> tuple[float, float]:
    """The median, since a process can start higher than its like, and half of the least-squares interval."""
    x, y = x - x.mean(), y - y.mean()
    slope, freedom = median_slope(x, y), len(x) - 2
    error = float(np.sqrt(np.square(y - x @ y / (x @ x) * x).sum() / freedom / (x @ x)))
    return slope, max(
        t_quantile(freedom) * error, thresholds.SMALLEST_MARGIN * slope, float(jitter / np.ptp(x))
    )
