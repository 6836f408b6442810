"""Curves of a known shape, sampled as the probe would."""

import numpy as np

from leakmatrix.analysis.curves import judge_curve
from leakmatrix.analysis.judgement import Context
from leakmatrix.output.wording.axis import Axis
from leakmatrix.output.wording.reasons import Reasons
from leakmatrix.probe.sample import HOST_COLUMNS
from leakmatrix.spec import TrickleLine
from leakmatrix.store.curves import Curve
from leakmatrix.units import KIB, MIB

LINE = TrickleLine(bytes_per_step=4 * KIB, bytes_per_cpu_hour=100 * MIB)


def make_curve(live=lambda step: 0 * step, last=1000, cpu_per_step=0.05, **columns):
    steps = [0]
    while steps[-1] < last:
        steps.append(min(last, steps[-1] + max(1, steps[-1] // 12)))
    step = np.array(steps, dtype=float)
    malloc, seconds = 5e7 + live(step), step * cpu_per_step
    curve = dict.fromkeys(HOST_COLUMNS, 0 * step)
    curve |= {
        "step": step,
        "seconds": seconds,
        "cpu_seconds": seconds,
        "malloc_bytes": malloc,
        "anon_bytes": malloc,
    }
    return Curve(curve | {name: curve[name] + values(step) for name, values in columns.items()})


def judge(*arguments, ran_out=None, **options):
    return judge_curve(make_curve(*arguments, **options), Context(LINE, memory=10**10, ran_out=ran_out))


def reason(judgement):
    return Reasons(Axis()).of(judgement)


def noise(step, size, seed=0):
    return np.random.default_rng(seed).normal(0, size, len(step))
