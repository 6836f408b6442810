"""The series that a curve's columns add up to, and which of them carries the verdict."""

from dataclasses import dataclass, replace

import numpy as np

from leakmatrix.analysis.judgement import Kind, Source
from leakmatrix.analysis.series import floor_of
from leakmatrix.runs.curves import Curve, Series
from leakmatrix.units import KIB, MIB

# The allocators count to the byte. The kernel counts pages, and pymalloc takes them by the megabyte.
SMALLEST_LIVE_GROWTH = 2 * KIB
SMALLEST_RESIDENT_GROWTH = 256 * KIB
# Allocator overhead makes resident memory grow a little faster than live bytes.
OVERHEAD_FACTOR = 1.3
# Stacks, arenas and code that warm up without ever showing in live bytes.
RESIDENT_WARM_UP = 16 * MIB
# A settled process still drifts by this share of its size, as half-used pages get touched.
RESIDENT_DRIFT = 0.02
KIND_SHARE = 0.1


@dataclass(frozen=True)
class Signal:
    source: Source
    values: Series
    smallest: float
    parts: dict[Kind, Series]
    # Growth up to this counts only on a straight line.
    drift: float = 0
    # Why even steady growth would not show a leak.
    doubt: str | None = None

    def kinds(self, window: slice) -> list[Kind]:
        """The parts that make up a real share of the growth over `window`."""
        kept = {kind: floor_of(part[window]) for kind, part in self.parts.items()}
        gains = {kind: float(floor[-1] - floor[0]) for kind, floor in kept.items()}
        return [kind for kind, gain in gains.items() if gain > KIND_SHARE * sum(gains.values())]


def _or_zero(curve: Curve, name: str) -> Series:
    return np.nan_to_num(curve[name])


def signal(curve: Curve, source: Source) -> Signal:
    python, native = _or_zero(curve, "pymalloc_bytes"), _or_zero(curve, "malloc_bytes")
    live, holes = python + native, _or_zero(curve, "malloc_free_bytes")
    if source == "live_bytes":
        return Signal(source, live, SMALLEST_LIVE_GROWTH, {"python": python, "native": native})
    if source == "heap_size":
        parts: dict[Kind, Series] = {"python": python, "native": native, "fragmentation": holes}
        return Signal(source, live + holes, SMALLEST_RESIDENT_GROWTH, parts)
    own, children = _or_zero(curve, "anon_bytes"), _or_zero(curve, "children_anon_bytes")
    parts = {"python": python, "native": own - python, "children": children}
    return Signal(source, own + children, SMALLEST_RESIDENT_GROWTH, parts)


def kept_since(values: Series, start: int) -> float:
    """How much of its rise since `start` the series kept, not counting a lone last sample."""
    floor = floor_of(values[start:-1])
    return float(floor[-1] - floor[0])


def _outgrows(wider: Signal, live: Signal, since: int, margin: float) -> bool:
    return kept_since(wider.values, since) > OVERHEAD_FACTOR * kept_since(live.values, since) + margin


def resident_outgrows_live(resident: Signal, live: Signal, start: int, margin: float) -> bool:
    margin = max(margin, SMALLEST_RESIDENT_GROWTH)
    return _outgrows(resident, live, start, margin) or _outgrows(resident, live, 1, margin + RESIDENT_WARM_UP)


def with_doubt(resident: Signal, own: Series, live: Series, start: int) -> Signal:
    """An array from `numpy.empty` is live at once, and turns resident only as it is filled."""
    untouched = live - own
    # A buffer is often made when its first item arrives.
    made = int(untouched[1 : start + 1].argmax()) + 1
    touched = own[-2] - own[made]
    is_filling = (
        untouched[made] > min(untouched[0] + touched / 2, 0)
        and touched < live[-2]
        and own[-2] - own[start] > 0.5 * kept_since(resident.values, start)
    )
    if is_filling and live[-2] - live[made] < touched / OVERHEAD_FACTOR:
        return replace(resident, doubt="grows, but only into memory that was allocated at the start")
    return resident


def rival_signals(curve: Curve, start: int) -> list[Signal]:
    """Live bytes first, then each wider measure that grew by more than live bytes can explain."""
    live, resident = signal(curve, "live_bytes"), signal(curve, "anonymous_memory")
    drift = RESIDENT_DRIFT * float(resident.values[1])
    resident = replace(resident, drift=drift)
    if np.isnan(curve["malloc_bytes"] + curve["pymalloc_bytes"]).any():
        return [resident]
    # Samples grow further apart, so more garbage piles up between two, and the heap widens to hold it.
    garbage = 2 * float(_or_zero(curve, "collected_bytes")[start:].max())

    rivals = [live]
    heap = signal(curve, "heap_size")
    # Trimming hides holes in the heap from the kernel. They count only if they were really resident.
    was_resident = _or_zero(curve, "trimmed_bytes")[start + 1 :].sum() + kept_since(resident.values, start)
    is_holed = _outgrows(heap, live, start, garbage + max(drift, SMALLEST_RESIDENT_GROWTH))
    if is_holed and was_resident >= kept_since(heap.values, start) / 2:
        rivals.append(heap)
    if resident_outgrows_live(resident, live, start, garbage + drift):
        rivals.append(with_doubt(resident, _or_zero(curve, "anon_bytes"), live.values, start))
    return rivals
