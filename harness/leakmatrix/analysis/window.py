"""The growth that an inspection should explain, and the earliest steps that show it."""

import itertools

import numpy as np
import numpy.typing as npt
from msgspec import Struct

from leakmatrix.analysis import thresholds
from leakmatrix.analysis.filling import memory_in
from leakmatrix.analysis.judgement import COUNTED, Judgement
from leakmatrix.analysis.series import floor_of
from leakmatrix.analysis.signals import gpu_signal, signal
from leakmatrix.store.curves import Curve, Series
from leakmatrix.store.inspection import Gauge, Inspection
from leakmatrix.units import KIB

# A bounded cell is inspected before it has this share of its gain.
FILLED_SHARE = 0.8
SHARE_OF_STEPS = 1 / 8
SHORTEST_STEPS, SHORTEST_SECONDS, USUAL_SECONDS = 16, 0.5, 2
MOST_NEW_OBJECTS = 200_000
TIMES_THE_NOISE = 10
# An inspection leaves a few kilobytes of its own in caches.
SMALLEST_GAIN = 200 * KIB
# An earlier stretch stands for the verdict's only if it rises as fast. A faster one has a cache filling too.
RATE_TOLERANCE = 0.2
# Steps are left over for tracing.
SHARE_FOR_TRACING, FEWEST_FOR_TRACING = 1 / 20, 5


class Window(Struct, frozen=True):
    first: float
    last: float
    end: float
    gauge: Gauge
    # In a step: all that grows, and the live bytes and children's memory among it.
    rate: float
    live_rate: float
    children_rate: float
    # How far memory strays from its line.
    noise: float

    @property
    def counts(self) -> bool:
        return self.gauge in COUNTED

    @classmethod
    def seen_by(cls, inspection: Inspection) -> "Window":
        """For a cell that was inspected, but whose curve is no longer judged to grow."""
        first, last = inspection.first, inspection.last
        rate = max(inspection.gained, 1) / (last - first)
        return cls(first, last, last, "live", rate, rate, children_rate=0, noise=0)


def _grows(judgement: Judgement | None) -> bool:
    if judgement is None or judgement.verdict == "flat":
        return False
    return judgement.verdict != "inconclusive" or (judgement.rate or 0) > 0


def _what_grows(
    curve: Curve, host: Judgement | None, gpu: Judgement | None
) -> tuple[Gauge, Series, Series] | None:
    """The gauge, all that grows, and the children's part of that."""
    children = np.zeros_like(curve.step)
    if host and host.count_rates and not host.grows_in_bytes:
        return (
            ("fds", curve.fds, children)
            if "fds" in host.count_rates
            else ("threads", curve.threads, children)
        )
    parts: dict[Gauge, Series] = {}
    if host and _grows(host):
        memory = memory_in(curve, False) if host.verdict == "bounded" else None
        source = memory.leading.source if memory else "live_bytes"
        found = signal(curve, host.source if host.source and host.source != "live_bytes" else source)
        parts["resident" if found.source == "anonymous_memory" else "live"] = found.values
        children = found.parts.get("children", children)
    if gpu and _grows(gpu) and (found_on_gpu := gpu_signal(curve, gpu.source or "gpu_allocator")):
        parts["gpu"] = found_on_gpu.values
    if not parts:
        return None
    gauge = max(parts, key=lambda gauge: np.ptp(parts[gauge][1:]))
    return gauge, np.sum(list(parts.values()), axis=0), children


def _local_noise(clock: Series, values: Series, among: npt.NDArray[np.bool_]) -> float:
    """By the clock, a busy machine bends the line. So only falls count, and jumps between neighbours."""
    spans = np.maximum(clock[2:] - clock[:-2], 1e-9)
    between = values[:-2] + (values[2:] - values[:-2]) * (clock[1:-1] - clock[:-2]) / spans
    jumps = np.abs(values[1:-1] - between)[among[1:-1]]
    return float(max(jumps.max(initial=0), (values - floor_of(values))[among].max(initial=0)))


def choose_window(
    curve: Curve, host: Judgement | None, gpu: Judgement | None, *, is_bounded: bool, by_time: bool
) -> Window | None:
    """None where nothing grows."""
    if len(curve.step) <= thresholds.FEWEST_SAMPLES or not (growing := _what_grows(curve, host, gpu)):
        return None
    # The last sample may come after the loop.
    gauge, steps, values = growing[0], curve.step[:-1], growing[1][:-1]
    floor, end = floor_of(values), float(curve.step[-1])

    def pace(series: Series, first: float, last: float) -> float:
        return float(np.diff(np.interp([first, last], steps, series[: len(steps)]))[0] / (last - first))

    stop = float(steps[-1])
    if is_bounded:
        gains = values[1:] - values[1]
        stop = max(float(steps[1:][np.argmax(gains >= FILLED_SHARE * gains.max())]), float(steps[3]))
        floor = values
    rate = pace(floor, stop / 2, stop)
    counts = gauge in COUNTED
    if rate * stop / 2 < (1 if counts else thresholds.SMALLEST_LIVE_GROWTH / 4):
        return None
    late = (steps >= stop / 2) & (steps <= stop)
    if by_time:
        noise = min(_local_noise(clock[:-1], values, late) for clock in (curve.step, curve.cpu_seconds))
    else:
        noise = float(np.ptp((values - rate * steps)[late]))

    blocks = pace(np.nan_to_num(curve.python_blocks), stop / 2, stop)
    walkable = MOST_NEW_OBJECTS / max(blocks, 1e-9)
    seconds = min(USUAL_SECONDS, stop / 4, max(walkable, SHORTEST_SECONDS))
    length = max(min(SHARE_OF_STEPS * stop, walkable), seconds if by_time else SHORTEST_STEPS)
    length = max(length, TIMES_THE_NOISE * noise / rate)
    length = max(length, 0 if counts else SMALLEST_GAIN / rate)
    latest = min(stop, end - max(SHARE_FOR_TRACING * end, 0 if by_time else FEWEST_FOR_TRACING))
    latest = max(latest, min(stop, 0.7 * end))

    def paces(start: float) -> list[float]:
        return [pace(floor, start, start + span) / rate for span in (length, length / 2)]

    starts = [float(start) for start in steps[(steps >= length / 2) & (steps + length <= latest)]]
    alike = (start for start in starts if all(abs(ratio - 1) < RATE_TOLERANCE for ratio in paces(start)))
    # A late stretch has the largest heap, and leaves the least time and memory to inspect it.
    judged = (start for start in starts if start >= stop / 2 and paces(start)[0] > 1 - RATE_TOLERANCE)
    first = next(itertools.chain(alike, judged), max(latest - length, min(stop, latest) / 2))
    last = min(first + length, latest)
    if by_time:
        # The inspection's clock leaves out the pauses for samples.
        first, last = map(float, np.interp([first, last], curve.step, curve.seconds))
    else:
        first, last = int(first), max(int(last), int(first) + 1)
    live, children = signal(curve, "live_bytes").values, growing[2]
    return Window(
        first, last, end, gauge, rate, pace(live, stop / 2, stop), pace(children, stop / 2, stop), noise
    )
