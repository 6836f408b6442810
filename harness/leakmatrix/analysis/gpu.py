"""Gathers the evidence on GPU memory, from a framework's allocator and from the driver."""

from leakmatrix.analysis import thresholds
from leakmatrix.analysis.curves import judge_signals
from leakmatrix.analysis.evidence import GpuEvidence
from leakmatrix.analysis.judgement import Context, Judgement
from leakmatrix.analysis.outlook import add_outlook
from leakmatrix.analysis.rules import decide
from leakmatrix.analysis.series import median_slope, window_start
from leakmatrix.analysis.signals import Signal, driver_signal, gpu_signal, kept_since
from leakmatrix.analysis.stairs import read_stairs
from leakmatrix.store.curves import Curve


def judge_gpu(curve: Curve, context: Context) -> Judgement | None:
    if curve.is_empty:
        return None
    judgement = decide(_gather(curve, context))
    if not (judgement.source and (judged := gpu_signal(curve, judgement.source))):
        return judgement
    return add_outlook(
        judgement, curve, judged.values, (driver_signal(curve) or judged).values, context.memory
    )


def _gather(curve: Curve, context: Context) -> GpuEvidence:
    allocator, driver, steps = gpu_signal(curve, "gpu_allocator"), driver_signal(curve), float(curve.step[-1])
    is_shared = bool(driver and driver.source == "gpu_device" and not (curve.gpu_other_processes == 0).all())
    first = allocator or driver
    if first is None:
        return GpuEvidence(steps)

    def signals(start: int) -> list[Signal]:
        if allocator and driver and not is_shared:
            explained = (
                thresholds.POOL_FACTOR * kept_since(allocator.values, start)
                + thresholds.SMALLEST_DRIVER_GROWTH
            )
            if kept_since(driver.values, start) > explained:
                return [allocator, driver]
        return [first]

    basis = judge_signals(curve, signals, context)
    if allocator or basis.source is None:
        return GpuEvidence(steps, basis=basis)
    pool = first if _is_pooled(curve) else None
    stairs = read_stairs(curve.step, pool.values, thresholds.DRIVER_PAGE) if pool else None
    return GpuEvidence(steps, is_shared, pool, stairs, basis=basis)


def _is_pooled(curve: Curve) -> bool:
    return bool((curve.gpu_pooled == 1).any())


def late_rate(curve: Curve, signal: Signal | None) -> float | None:
    """One signal's slope after warm-up, whatever its shape."""
    steps = curve.step
    if signal is None or (start := window_start(steps, thresholds.WINDOW)) is None:
        return None
    if signal.source == "gpu_allocator":
        return median_slope(steps[start:], signal.values[start:])
    stairs = read_stairs(steps, signal.values, thresholds.DRIVER_PAGE) if _is_pooled(curve) else None
    # Not a median, which would miss a single stair.
    rise = float((signal.values[-1] - signal.values[start]) / (steps[-1] - steps[start]))
    return stairs.rate if stairs else rise
