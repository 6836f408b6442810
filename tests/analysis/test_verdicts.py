"""Verdicts on curves of known shape."""

from collections import Counter
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from generated_curves import SAMPLE_SECONDS, as_the_probe_samples
from known_curves import LINE, judge, make_curve, noise, reason
from leakmatrix.analysis.curves import judge_curve
from leakmatrix.analysis.judgement import Context
from leakmatrix.analysis.trials import judge_trials
from leakmatrix.probe.sample import HOST_COLUMNS
from leakmatrix.store.curves import Curve, parse_curve
from support import ROOT


@pytest.mark.parametrize(
    ("live", "verdict"),
    [
        pytest.param(lambda s: 5e5 * s, "leak", id="line"),
        pytest.param(lambda s: 100 * s * s, "leak", id="accelerating"),
        pytest.param(lambda s: 1e7 * (s // 100), "leak", id="staircase"),
        pytest.param(lambda s: 1e6 * np.minimum(s, 200) + 2e4 * s, "leak", id="buffer-then-leak"),
        pytest.param(lambda s: 1e6 * np.minimum(s, 400) + 2e4 * s, "leak", id="late-buffer-then-leak"),
        pytest.param(lambda s: 2e5 * s + 1e5 * (s % 70), "leak", id="leak-under-sawtooth"),
        pytest.param(lambda s: 2e4 * s + 5e7 * (s > 700), "leak", id="leak-with-a-jump"),
        pytest.param(lambda s: 1e5 * s * (s < 1000), "leak", id="freed-when-the-loop-ends"),
        pytest.param(lambda s: 200 * s, "trickle", id="trickle"),
        pytest.param(lambda s: 100 * s + 5000 * np.sqrt(s), "trickle", id="trickle-and-allocator-caches"),
        pytest.param(lambda s: 1e5 * np.minimum(s, 200), "bounded", id="ring"),
        pytest.param(lambda s: 1e5 * np.minimum(s, 650), "bounded", id="ring-that-fills-late"),
        pytest.param(lambda s: 1e5 * np.minimum(s, 200) + 100 * s, "bounded", id="ring-with-a-trickle"),
        pytest.param(lambda s: 0 * s, "flat", id="flat"),
        pytest.param(lambda s: 1e8 * (s > 0), "flat", id="set-up-in-the-first-step"),
        pytest.param(lambda s: 1e8 * (s == 1000), "inconclusive", id="rise-in-the-last-steps"),
        pytest.param(lambda s: -1e4 * s, "flat", id="shrinking"),
        pytest.param(lambda s: 1e5 * np.minimum(s, 880), "inconclusive", id="ring-that-just-filled"),
        pytest.param(lambda s: 1e7 * np.log1p(s), "inconclusive", id="still-bending"),
        pytest.param(lambda s: 1e6 * np.sqrt(s), "inconclusive", id="bending-gently"),
        pytest.param(lambda s: 1e6 * s**0.8, "inconclusive", id="ever-rarer-keys"),
        pytest.param(lambda s: 1e4 * s + noise(s, 2e6), "inconclusive", id="leak-drowned-in-noise"),
        pytest.param(lambda s: 5e7 * (s > 800), "inconclusive", id="one-late-jump"),
        pytest.param(lambda s: 1e5 * np.maximum(s - 800, 0), "inconclusive", id="starts-late"),
        pytest.param(lambda s: 1e4 * s - 4e7 * (s > 600), "inconclusive", id="leak-with-one-release"),
    ],
)
def test_shapes(live, verdict):
    assert judge(live).verdict == verdict


def draws(*ranges):
    """Evenly spread over the orders of magnitude, and the same each time."""
    low, high = np.log(ranges).T
    return enumerate(np.exp(np.random.default_rng(0).uniform(low, high, (150, len(ranges)))))


def test_a_noisy_leak_is_found_at_its_rate():
    for seed, (rate, share, last) in draws((5e3, 1e7), (0.01, 2), (200, 100_000)):
        judgement = judge(lambda s, r=rate, n=share * rate, seed=seed: r * s + noise(s, n, seed), int(last))
        assert judgement.verdict == "leak"
        assert judgement.rate == pytest.approx(rate, rel=0.1)
        assert judgement.interval[0] <= rate <= judgement.interval[1]


def test_noise_is_flat():
    verdicts = Counter(
        judge(partial(noise, size=size, seed=seed), int(last), cpu_per_step=1e-5).verdict
        for seed, (size, last) in draws((10, 1e7), (16, 100_000))
    )
    # By chance, three of the 150 rise for a while.
    assert verdicts == {"flat": 147, "inconclusive": 2, "bounded": 1}


def test_a_sawtooth_is_flat():
    verdicts = Counter(
        judge(lambda s, size=size, period=period: size * (s % int(period))).verdict
        for _, (period, size) in draws((2, 330), (1e2, 1e6))
    )
    # Two have teeth about as long as the gaps between the last samples, which then climb a tooth.
    assert verdicts == {"flat": 148, "trickle": 2}


def test_a_buffer_that_held_for_the_last_third_is_bounded_at_its_size():
    for _, (items, size) in draws((50, 666), (3e4, 1e7)):
        judgement = judge(lambda s, size=size, items=items: size * np.minimum(s, items))
        assert (judgement.verdict, judgement.plateau.gained) == ("bounded", pytest.approx(size * items))


def test_a_buffer_that_has_only_just_filled_is_inconclusive():
    for _, (items, size) in draws((770, 850), (3e4, 1e7)):
        assert judge(lambda s, size=size, items=items: size * np.minimum(s, items)).verdict == "inconclusive"


@pytest.mark.parametrize("sample_seconds", SAMPLE_SECONDS)
def test_the_probes_samples_show_a_buffer_that_fills_late(sample_seconds):
    for _, (last, share) in draws((100, 5000), (0.4, 0.92)):
        values = 1e7 + 5e4 * np.minimum(np.arange(int(last)), int(share * last))
        verdict = judge_curve(as_the_probe_samples(values, 0.001, sample_seconds), Context(LINE)).verdict
        assert verdict in (["bounded"] if share < 0.6 else ["bounded", "inconclusive"])


def test_a_table_that_doubles_counts_towards_the_rate():
    judgement = judge(lambda s: 32 * s + 20 * 2 ** np.ceil(np.log2(s + 1)), last=1_500_000)
    assert judgement.rate == pytest.approx(32 + 20, rel=0.1)


def test_a_trickle_is_under_both_thresholds():
    assert judge(lambda s: 200 * s, cpu_per_step=0.05).verdict == "trickle"
    assert judge(lambda s: 200 * s, cpu_per_step=0.001).verdict == "leak"
    assert judge(lambda s: 5000 * s, cpu_per_step=100).verdict == "leak"


def test_nearness_to_the_line_is_said():
    assert "near the line" in reason(judge(lambda s: 3500 * s, cpu_per_step=100))
    assert "near the line" not in reason(judge(lambda s: 5e5 * s))


def test_creep_that_allocator_caches_could_cause_is_no_leak():
    assert judge(lambda s: 100 * s + noise(s, 3000), cpu_per_step=1e-4).verdict == "inconclusive"


def test_too_few_steps_say_what_would_settle_it():
    judgement = judge(lambda s: 1e6 * s, last=5)
    assert (judgement.verdict, judgement.rate) == ("inconclusive", None)
    assert "more steps" in reason(judgement)


def test_no_samples_give_no_verdict():
    assert judge_curve(Curve(dict.fromkeys(HOST_COLUMNS, np.array([]))), Context(LINE)) is None


def test_a_cell_that_reached_the_limit_is_never_called_flat():
    assert judge(ran_out="host").verdict == "inconclusive"


def test_live_bytes_give_the_rate_when_resident_memory_agrees():
    judgement = judge(lambda s: 1e5 * s, anon_bytes=lambda s: 1e4 * s)
    assert (judgement.source, judgement.rate) == ("live_bytes", pytest.approx(1e5))


def test_a_heap_widened_by_garbage_is_no_leak():
    assert judge(anon_bytes=lambda s: 1e4 * s, collected_bytes=lambda s: 2e4 * s).verdict == "flat"


def test_a_plateau_of_retained_pages_may_move_a_little():
    assert judge(anon_bytes=lambda s: 8e6 * np.minimum(s, 190) + 16e6 * (s > 800)).verdict == "bounded"
    assert judge(anon_bytes=lambda s: 8e6 * np.minimum(s, 190) + 3e8 * (s > 800)).verdict == "inconclusive"


def recorded(name):
    return parse_curve((ROOT / "tests/data/recordings" / name).read_text(), HOST_COLUMNS)[0]


def test_fragmentation_that_creeps_while_nothing_is_kept_is_no_growth():
    assert judge_curve(recorded("creeping-fragmentation.csv"), Context(LINE)).verdict == "flat"


def test_what_a_script_keeps_after_its_last_step_is_no_trend():
    curve = recorded("saves-a-model-at-the-end.csv")
    assert judge_curve(curve, Context(LINE)).verdict == "inconclusive"
    assert judge_curve(curve, Context(LINE, ends_after_script=True)).verdict == "flat"


def test_fragmentation_counts_only_where_it_was_resident():
    free = {"malloc_free_bytes": lambda s: 1e6 * s}
    assert judge(**free).verdict == "flat"
    judgement = judge(**free, trimmed_bytes=lambda s: 1e6 * np.diff(s, prepend=0))
    assert (judgement.verdict, judgement.kinds) == ("leak", ["fragmentation"])


def test_without_allocator_figures_anonymous_memory_decides():
    judgement = judge(lambda s: 1e5 * s, malloc_bytes=lambda s: np.nan * s)
    assert (judgement.verdict, judgement.source) == ("leak", "anonymous_memory")


def test_a_thread_pool_that_fills_is_no_leak():
    assert judge(threads=lambda s: np.minimum(s // 10, 32)).verdict == "flat"


@pytest.mark.parametrize(
    ("rates", "cpu_per_step", "verdict"),
    [
        ((100, 100, 100), (0.004, 0.003, 0.003), "leak"),
        ((100, 100, 100), (0.004, 0.003, 0.004), "trickle"),
        ((100, 900, 900), (0.004, 0.004, 0.004), "inconclusive"),
    ],
)
def test_trials_disagree_only_if_their_rates_do(rates, cpu_per_step, verdict):
    trial = SimpleNamespace(
        device="cpu", status="ok", capacity=None, host=SimpleNamespace(memory_bytes=10**10)
    )
    curves = [
        make_curve(partial(np.multiply, rate), 5000, cpu)
        for rate, cpu in zip(rates, cpu_per_step, strict=True)
    ]
    assert judge_trials([(trial, curve) for curve in curves], Context(LINE)).host.verdict == verdict
