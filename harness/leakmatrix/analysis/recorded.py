"""The verdict on a curve that another tool recorded, with no garbage collected and nothing trimmed."""

import numpy as np

from leakmatrix.analysis.gpu import SMALLEST_DRIVER_GROWTH, join
from leakmatrix.analysis.judgement import COUNTED, Judgement, Kind
from leakmatrix.analysis.outlook import add_outlook
from leakmatrix.analysis.signals import (
    RESIDENT_DRIFT,
    SMALLEST_LIVE_GROWTH,
    SMALLEST_RESIDENT_GROWTH,
    Signal,
    resident_outgrows_live,
    with_doubt,
)
from leakmatrix.analysis.verdict import Context, judge_signals
from leakmatrix.runs.curves import Curve, Series

MOST_SAMPLES = 512
# Typical of leaked objects, which take 16 to 512 bytes.
BYTES_PER_BLOCK = 64
# A process that is recorded to its end spends up to this share of the samples on shutting down.
SHUTDOWN_SHARE = 0.1
LONGEST_SHUTDOWN_SECONDS = 2
FEW_SAMPLES = 3
# With no heap figure to vouch for it, resident memory is allowed less drift.
DRIFT_OF_A_LONE_SIGNAL = RESIDENT_DRIFT / 5


def judge_recorded(recorded: Curve, context: Context) -> Judgement:
    curve = _without_shutdown(_filled(recorded))
    curve = thinned(_without_last_pause(curve) if context.by_time else curve)
    live, resident = _live(curve), _resident(curve)
    counts = [kind for kind in COUNTED if kind in curve]

    def rivals(start: int) -> list[Signal]:
        if live and resident and "heap_bytes" in curve:
            if not resident_outgrows_live(resident, live, start, resident.drift):
                return [live]
            return [live, with_doubt(resident, resident.values, live.values, start)]
        return [signal for signal in (live, resident) if signal]

    host = judge_signals(curve, rivals, context, counts)
    if host.verdict == "flat" and live and len(live.parts) > 1:
        # Uncollected garbage makes the count of blocks swing, which can hide a small leak in the heap.
        heap = Signal(
            "live_bytes", curve["heap_bytes"], SMALLEST_LIVE_GROWTH, {"native": curve["heap_bytes"]}
        )
        alone = judge_signals(curve, lambda _: [heap], context)
        host = alone if alone.surely_grows else host
    if total := resident or live:
        judged = live if live and host.source == "live_bytes" else total
        host = add_outlook(host, curve, judged.values, total.values, context.memory, context.axis)
    if host.source == "live_bytes" and "python" in host.kinds:
        host = host.adding(f"A Python block is counted as {BYTES_PER_BLOCK} bytes.")
    if "gpu_bytes" not in curve:
        return host
    on_card = Signal("gpu_memory", curve["gpu_bytes"], SMALLEST_DRIVER_GROWTH, {"gpu": curve["gpu_bytes"]})
    gpu = judge_signals(curve, lambda _: [on_card], context)
    return join(host, gpu) if total or counts else gpu


def _live(curve: Curve) -> Signal | None:
    parts: dict[Kind, Series] = {}
    if "python_blocks" in curve:
        parts["python"] = curve["python_blocks"] * BYTES_PER_BLOCK
    if "heap_bytes" in curve:
        parts["native"] = curve["heap_bytes"]
    return (
        Signal("live_bytes", np.sum([*parts.values()], axis=0), SMALLEST_LIVE_GROWTH, parts)
        if parts
        else None
    )


def _resident(curve: Curve) -> Signal | None:
    if "resident_bytes" not in curve:
        return None
    values = curve["resident_bytes"]
    # A recording may begin with the process, before it has imported anything.
    size = float(values[len(values) // 4])
    share = RESIDENT_DRIFT if "heap_bytes" in curve else DRIFT_OF_A_LONE_SIGNAL
    return Signal("resident_memory", values, SMALLEST_RESIDENT_GROWTH, {}, drift=share * size)


def _filled(recorded: Curve) -> Curve:
    """Without the columns that were not recorded, or gaps in the others. Steps count from the first row."""
    steps = recorded["step"]
    curve = {"seconds": recorded["seconds"]}
    for name, values in recorded.items():
        if (known := np.isfinite(values)).any():
            curve[name] = np.interp(steps, steps[known], values[known])
    return curve | {"step": steps - steps[0] if steps[0] > steps[-1] / 10 else steps}


def _without_shutdown(curve: Curve) -> Curve:
    values = curve.get("resident_bytes", curve["step"])
    tail = max(FEW_SAMPLES, int(SHUTDOWN_SHARE * len(values)))
    if len(values) < 3 * tail:
        return curve
    peak = len(values) - 1 - int(values[::-1][:tail].argmax())
    before = values[len(values) // 2 : peak + 1]
    usual_fall = (np.maximum.accumulate(before) - before).max()
    if values[peak] - values[-1] <= 2 * usual_fall:
        return curve
    return {name: column[: peak + 1] for name, column in curve.items()}


def _without_last_pause(curve: Curve) -> Curve:
    """Python holds its memory while it shuts down, which would look like the start of a plateau."""
    if "resident_bytes" not in curve:
        return curve
    seconds, values = curve["step"], curve["resident_bytes"]
    reached = int(np.argmax(values >= values[-1] - SMALLEST_RESIDENT_GROWTH / 4))
    if seconds[-1] - seconds[reached] > min(SHUTDOWN_SHARE * seconds[-1], LONGEST_SHUTDOWN_SECONDS):
        return curve
    return {name: column[: reached + 1] for name, column in curve.items()} if reached else curve


def thinned(curve: Curve) -> Curve:
    """Each column's lowest value in each of many even spans, so that any file is judged as fast."""
    steps = curve["step"]
    if len(steps) <= MOST_SAMPLES:
        return curve
    firsts = np.unique(np.searchsorted(steps, np.linspace(steps[0], steps[-1], MOST_SAMPLES)))
    return {name: np.minimum.reduceat(column, firsts) for name, column in curve.items()}
