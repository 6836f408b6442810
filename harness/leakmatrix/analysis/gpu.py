"""What a trial's two GPU witnesses show, and how that joins the verdict on host memory."""

from dataclasses import replace

import numpy as np

from leakmatrix.analysis.axis import Axis
from leakmatrix.analysis.judgement import PRECEDENCE, SOURCE_NAMES, Judgement, Source
from leakmatrix.analysis.outlook import add_outlook
from leakmatrix.analysis.series import median_slope, window_start
from leakmatrix.analysis.signals import OVERHEAD_FACTOR, Signal, kept_since
from leakmatrix.analysis.stairs import read_stairs
from leakmatrix.analysis.verdict import Context, judge_signals
from leakmatrix.runs.curves import Curve, Series, is_empty
from leakmatrix.units import KIB, MIB, format_bytes

COLUMNS: dict[Source, str] = {
    "gpu_allocator": "gpu_allocator_bytes",
    "gpu_process": "gpu_process_bytes",
    "gpu_device": "gpu_device_bytes",
}
# An allocator counts to the block. The driver hands out 2 MiB at a time.
SMALLEST_ALLOCATOR_GROWTH = 2 * KIB
DRIVER_PAGE = 2 * MIB
SMALLEST_DRIVER_GROWTH = 2 * DRIVER_PAGE
# TensorFlow's pool doubles, so the driver can show twice what the allocator does.
POOL_FACTOR = 2 * OVERHEAD_FACTOR


def witness(curve: Curve, source: Source) -> Signal | None:
    """None unless most of the later samples have it. Before the device is first used, it holds 0."""
    readings = curve[COLUMNS[source]]
    known = np.isfinite(readings)
    if not known[len(known) // 2 :].sum() > len(known) / 4:
        return None
    latest = np.maximum.accumulate(np.where(known, np.arange(len(known)), 0))
    values = np.nan_to_num(readings[latest], nan=readings[known][0] if source == "gpu_device" else 0)
    smallest = SMALLEST_ALLOCATOR_GROWTH if source == "gpu_allocator" else SMALLEST_DRIVER_GROWTH
    return Signal(source, values, smallest, {"gpu": values})


def driver_witness(curve: Curve) -> Signal | None:
    return witness(curve, "gpu_process") or witness(curve, "gpu_device")


def late_rate(curve: Curve, signal: Signal | None) -> float | None:
    """One witness's slope after warm-up, whatever its shape."""
    steps = curve["step"]
    if signal is None or (start := window_start(steps, 1 / 2)) is None:
        return None
    if signal.source == "gpu_allocator":
        return median_slope(steps[start:], signal.values[start:])
    stairs = read_stairs(steps, signal.values, DRIVER_PAGE) if _is_pooled(curve) else None
    # Not a median, which would miss a single stair.
    rise = float((signal.values[-1] - signal.values[start]) / (steps[-1] - steps[start]))
    return stairs.rate if stairs else rise


def _is_pooled(curve: Curve) -> bool:
    return bool((curve["gpu_pooled"] == 1).any())


def judge_gpu(curve: Curve, context: Context) -> Judgement | None:
    if is_empty(curve):
        return None
    judgement = _judge_witnesses(curve, context)
    if not (judgement.source and (judged := witness(curve, judgement.source))):
        return judgement
    total = driver_witness(curve) or judged
    return add_outlook(judgement, curve, judged.values, total.values, context.memory, context.axis)


def _judge_witnesses(curve: Curve, context: Context) -> Judgement:
    allocator, driver = witness(curve, "gpu_allocator"), driver_witness(curve)
    may_be_others = bool(
        driver and driver.source == "gpu_device" and not (curve["gpu_other_processes"] == 0).all()
    )
    first = allocator or driver
    if first is None:
        reason = "Neither the framework nor the driver gave a figure for GPU memory."
        return Judgement("inconclusive", reason, float(curve["step"][-1]))

    def rivals(start: int) -> list[Signal]:
        if allocator and driver and not may_be_others:
            explained = POOL_FACTOR * kept_since(allocator.values, start) + SMALLEST_DRIVER_GROWTH
            if kept_since(driver.values, start) > explained:
                return [allocator, driver]
        return [first]

    judgement = judge_signals(curve, rivals, context)
    if allocator or judgement.source is None:
        return judgement
    if _is_pooled(curve):
        judgement = _behind_pool(judgement, curve["step"], first, context.axis)
    if may_be_others and judgement.verdict != "flat":
        reason = (
            "The driver's figure for GPU memory is device-wide, and other jobs may have been on the card. "
            "Use an idle card, or --backend local, to settle it."
        )
        return judgement.undecided(reason)
    return judgement


def _behind_pool(judgement: Judgement, steps: Series, driver: Signal, axis: Axis) -> Judgement:
    """With no counter to look inside the pool, a level curve does not show that nothing grows."""
    name = SOURCE_NAMES[driver.source]
    if stairs := read_stairs(steps, driver.values, DRIVER_PAGE):
        reason = (
            f"{name} climbs in stairs that are used up at {format_bytes(stairs.rate)} a {axis.unit}, "
            f"over {axis.between(stairs.first_step, stairs.last_step)}; the pool hides what follows."
        )
        return Judgement(
            "leak",
            reason,
            judgement.steps,
            stairs.rate,
            stairs.interval,
            driver.source,
            ["gpu"],
            surely_grows=True,
        )
    if judgement.verdict == "leak":
        return judgement
    unseen = format_bytes(float(driver.values.max()) / judgement.steps)
    reason = (
        f"{name} shows no steady growth, but the framework has no counter, and its pool could hide up to "
        f"{unseen} a {axis.unit}. More steps lower that; "
        "a release with a counter, such as tf-2.4, settles it."
    )
    return Judgement("inconclusive", reason, judgement.steps, source=driver.source)


def never_on_gpu(host: Judgement) -> Judgement:
    """Whatever the host's curve shows, it is not what was asked for."""
    reason = (
        "The script was given a GPU but was never seen to use it. Move its work there, or leave out --gpu."
    )
    return Judgement("inconclusive", reason, host.steps)


def join(host: Judgement, gpu: Judgement) -> Judgement:
    """The graver verdict speaks for the cell, and of two alike the faster."""
    leading, other = sorted(
        (gpu, host), key=lambda part: (PRECEDENCE.index(part.verdict), part.rate or 0), reverse=True
    )
    return replace(
        leading,
        reason=" ".join(dict.fromkeys([leading.reason, other.reason])),
        kinds=leading.kinds + (other.kinds if other.verdict == leading.verdict else []),
        count_rates=host.count_rates,
    )
