"""Seeded curves whose truth is known, half of them leaks, and the verdicts on them."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from leakmatrix.analysis.curves import judge_curve
from leakmatrix.analysis.judgement import Context, Judgement
from leakmatrix.analysis.recorded import judge_recorded
from leakmatrix.probe.sample import HOST_COLUMNS
from leakmatrix.probe.schedule import Schedule
from leakmatrix.spec import TrickleLine
from leakmatrix.store.curves import Curve, RecordedCurve, Series
from leakmatrix.units import KIB, MIB

CONTEXT = Context(TrickleLine(bytes_per_step=4 * KIB, bytes_per_cpu_hour=100 * MIB))
BASELINE = 1e8
# A sample costs more in a process of many objects, and the probe then takes fewer.
SAMPLE_SECONDS = (0.0005, 0.02)


def saw(t: Series, period: float) -> Series:
    return (t % period) / period


# Over t from 0 to 1, with two numbers of their own from 0 to 1. All but the last leak at a slope of 1.
LEAKS = {
    "line": lambda t, a, b: t,
    "line after warm-up": lambda t, a, b: t + 3 * a * (1 - np.exp(-t / (0.005 + 0.04 * b))),
    "line after a ring fills": lambda t, a, b: t + 3 * a * np.minimum(t / (0.02 + 0.2 * b), 1),
    "line that starts late": lambda t, a, b: np.maximum(t - 0.25 * a, 0),
    "line with a jump": lambda t, a, b: t + 2 * a * (t > 0.1 + 0.8 * b),
    "line under a sawtooth": lambda t, a, b: t + 0.3 * a * saw(t, 0.005 + 0.1 * b),
    "staircase": lambda t, a, b: t - (t + b) % (0.01 + 0.12 * a),
    "accelerating": lambda t, a, b: t ** (1.2 + a),
}
LOOK_ALIKES = {
    "level": lambda t, a, b: 0 * t,
    "warm-up": lambda t, a, b: 1 - np.exp(-t / (0.01 + 0.14 * a)),
    "ring": lambda t, a, b: np.minimum(t / (0.05 + 0.7 * a), 1),
    "ring that drops a fifth when full": lambda t, a, b: (
        np.minimum(t / (0.05 + 0.4 * a), 0.8) + 0.2 * saw(np.maximum(t / (0.05 + 0.4 * a) - 0.8, 0), 0.2)
    ),
    "sawtooth": lambda t, a, b: saw(t + b, 0.01 + 0.24 * a),
    "one jump": lambda t, a, b: 1.0 * (t > 0.05 + 0.9 * a),
    "slow wave": lambda t, a, b: np.sin(2 * np.pi * (t / (0.1 + 0.5 * a) + b)) / 2,
    "ever rarer keys": lambda t, a, b: t ** (0.3 + 0.5 * a),
    "ever slower": lambda t, a, b: np.log1p(t * 10 ** (1 + 2 * a)) / np.log1p(10 ** (1 + 2 * a)),
}


@dataclass(frozen=True)
class Outcome:
    shape: str
    leaks: bool
    # None where it is not constant.
    true_rate: float | None
    judgement: Judgement


def noise(random: np.random.Generator, count: int) -> Series:
    """Up to 2% of the curve's height: none, white, wandering, or spikes ten times that."""
    white = random.normal(0, 10 ** random.uniform(-4, np.log10(0.02)), count)
    match random.integers(4):
        case 0:
            return 0 * white
        case 1:
            return white
        case 2:
            memory = 1 - 1 / max(1.1, count * random.uniform(0.002, 0.05))
            return np.convolve(white, memory ** np.arange(count))[:count] * np.sqrt(1 - memory**2)
    return 10 * np.abs(white) * (random.random(count) < 0.05)


def as_the_probe_samples(values: Series, step_seconds: float, sample_seconds: float) -> Curve:
    schedule, steps, last = Schedule(len(values) - 1), [0], len(values) - 1
    while (step := steps[-1]) < last:
        gap = schedule.gap(step, values[step], step * step_seconds, sample_seconds)
        steps.append(min(last, step + schedule.in_whole_steps(gap)))
    x, y = np.array(steps, dtype=float), values[steps]
    seconds = x * step_seconds
    blank = dict.fromkeys(HOST_COLUMNS, 0 * x)
    return Curve(
        blank | {"step": x, "seconds": seconds, "cpu_seconds": seconds, "malloc_bytes": y, "anon_bytes": y}
    )


def judge_generated(seed: int) -> Outcome:
    """Every other pair is sampled evenly and holds resident memory alone, as another tool would record it."""
    random = np.random.default_rng(seed)
    leaks = seed % 2 == 0
    shapes = LEAKS if leaks else LOOK_ALIKES
    shape = str(random.choice(list(shapes)))
    steps = np.arange(int(10 ** random.uniform(2, 3.7)) + 1, dtype=float)
    height, step_seconds = 10 ** random.uniform(7, 9.5), 10 ** random.uniform(-4, -1)
    values = BASELINE + height * (
        shapes[shape](steps / steps[-1], *random.random(2)) + noise(random, len(steps))
    )
    if seed % 4 < 2:
        judgement = judge_curve(
            as_the_probe_samples(values, step_seconds, random.choice(SAMPLE_SECONDS)), CONTEXT
        )
    else:
        recorded = {"step": steps, "seconds": steps * step_seconds, "resident_bytes": values // 4096 * 4096}
        judgement = judge_recorded(RecordedCurve(recorded), CONTEXT)
    assert judgement is not None
    return Outcome(shape, leaks, height / steps[-1] if leaks and shape != "accelerating" else None, judgement)


def tally(outcomes: list[Outcome]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for outcome in outcomes:
        judgement = outcome.judgement
        is_called_leak = judgement.verdict == "leak"
        if outcome.leaks:
            counts.update(leaks=1, missed=not is_called_leak)
        else:
            counts.update(
                look_alikes=1, false_leaks=is_called_leak, undecided=judgement.verdict == "inconclusive"
            )
        if is_called_leak and outcome.true_rate and judgement.rate and judgement.interval:
            low, high = judgement.interval
            counts.update(
                rates=1,
                within_a_tenth=int(abs(judgement.rate / outcome.true_rate - 1) <= 0.1),
                within_interval=int(low * 0.999 <= outcome.true_rate <= high * 1.001),
            )
    return counts
