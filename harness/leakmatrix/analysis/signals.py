"""The series that a curve's columns add up to, and which of them carries the verdict."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pandas import DataFrame

from leakmatrix.analysis.trend import Series, floor_of, median_slope
from leakmatrix.units import KIB, MIB

Source = Literal["live_bytes", "anonymous_memory", "heap_size", "gpu_allocator", "gpu_process", "gpu_device"]
Kind = Literal["python", "native", "gpu", "fragmentation", "garbage", "children", "threads", "fds"]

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

    def kinds(self, steps: Series, window: slice) -> list[Kind]:
        """The parts that make up a real share of the growth over `window`."""
        rates = {kind: median_slope(steps[window], part[window]) for kind, part in self.parts.items()}
        total = sum(max(0.0, rate) for rate in rates.values())
        return [kind for kind, rate in rates.items() if rate > KIND_SHARE * total]


def column(curve: DataFrame, name: str) -> Series:
    return curve[name].to_numpy(dtype=np.float64)


def _or_zero(curve: DataFrame, name: str) -> Series:
    return np.nan_to_num(column(curve, name))


def signal(curve: DataFrame, source: Source) -> Signal:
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


def rival_signals(curve: DataFrame, start: int) -> list[Signal]:
    """Live bytes first, then each wider measure that grew by more than live bytes can explain."""
    live, resident = signal(curve, "live_bytes"), signal(curve, "anonymous_memory")
    if curve[["malloc_bytes", "pymalloc_bytes"]].isna().to_numpy().any():
        return [resident]
    # Samples grow further apart, so more garbage piles up between two, and the heap widens to hold it.
    garbage = float(_or_zero(curve, "collected_bytes")[start:].max())
    allowance = 2 * garbage + max(SMALLEST_RESIDENT_GROWTH, RESIDENT_DRIFT * float(resident.values[1]))

    def outgrows_live(wider: Signal, since: int, margin: float) -> bool:
        return kept_since(wider.values, since) > OVERHEAD_FACTOR * kept_since(live.values, since) + margin

    rivals = [live]
    heap = signal(curve, "heap_size")
    # Trimming hides holes in the heap from the kernel. They count only if they were really resident.
    was_resident = _or_zero(curve, "trimmed_bytes")[start + 1 :].sum() + kept_since(resident.values, start)
    if outgrows_live(heap, start, allowance) and was_resident >= kept_since(heap.values, start) / 2:
        rivals.append(heap)
    if outgrows_live(resident, start, allowance) or outgrows_live(resident, 1, allowance + RESIDENT_WARM_UP):
        rivals.append(resident)
    return rivals
