"""Forecasts for real buffers in real processes."""

import json
import subprocess
import sys

import pandas
import pytest

from leakmatrix.analysis.cells import judge_cell
from leakmatrix.cases.script import load_case
from leakmatrix.cli.results import exit_status
from leakmatrix.execution.variants import plan_variants
from leakmatrix.output.wording.reasons import describe_cell
from leakmatrix.spec import Spec
from leakmatrix.store.folder import RunFolder
from leakmatrix.store.reading import read_run
from leakmatrix.units import GIB
from support import IDLE, Page

pytestmark = pytest.mark.slow

ITEM = 20_000
FORECAST = "--on", "current", "--capacity", "CAPACITY"
OPENING = f"import collections, mmap, random\nCAPACITY = 100_000\nSTEPS = 600\nITEM = {ITEM}\nkept = []\n"
RING = "replay = collections.deque(maxlen=CAPACITY)\nfor step in range(STEPS):\n"
PUSH = "    replay.append(b'x' * ITEM)\n"
BUFFERS = {
    "ring": RING + PUSH,
    "cut back to 80%": "replay = []\nfor step in range(STEPS):\n"
    + PUSH
    + "    if len(replay) > CAPACITY:\n        del replay[: -int(0.8 * CAPACITY)]\n",
    "an episode a step": RING + "    replay.extend(b'x' * ITEM for _ in range(40))\n",
    "every twentieth step": RING + "    if step % 20 == 0:\n    " + PUSH,
    "an array that is touched": "import numpy\nreplay = numpy.zeros((CAPACITY, ITEM), 'uint8')\n"
    "for step in range(STEPS):\n    replay[step % CAPACITY] = 1\n",
    "shared memory": "replay = mmap.mmap(-1, CAPACITY * ITEM)\nfor step in range(STEPS):\n"
    "    replay.seek(step % CAPACITY * ITEM)\n    replay.write(b'x' * ITEM)\n",
    "learning needs a batch": RING
    + PUSH
    + "    if len(replay) > 80 and not kept:\n        kept.append(b'x' * 30_000_000)\n",
}
PRINT_PEAK = (
    "print([int(row.split()[1]) for row in open('/proc/self/status') if 'RssAnon' in row][0] * 1024)\n"
)


def forecast(cli, loop, *options, status=0):
    return cli.cell(cli.script(OPENING + loop), *FORECAST, *options, status=status)


@pytest.mark.parametrize("buffer", BUFFERS)
def test_a_buffer_that_is_far_from_full_is_bounded(cli, buffer):
    cell = forecast(cli, BUFFERS[buffer], "--budget=1GB")
    assert (cell["status"], cell["verdict"]) == ("ok", "bounded"), cell["reason"]
    found = cell["forecast"]
    assert found["bytes_per_item"] == pytest.approx(ITEM, rel=0.05)
    # With each object's header, and what the process holds besides.
    besides = {"an array that is touched": 15e6, "learning needs a batch": 38e6}.get(buffer, 8e6)
    assert found["interval"][0] < 100_000 * (ITEM + 56) + besides < found["interval"][1]
    assert cell["forecast_bytes"] == pytest.approx(100_000 * ITEM, rel=0.07)
    assert (found["fits"], found["budget_bytes"]) == (False, 10**9)
    assert 38_000 < found["largest_capacity"] < 50_000
    items_a_step = {"an episode a step": 40, "every twentieth step": 1 / 20}.get(buffer, 1)
    assert found["runs_out_at_step"] == pytest.approx(50_000 / items_a_step, rel=0.1)


@pytest.mark.parametrize(
    ("item", "steps", "capacity"),
    [
        ("b'x' * ITEM", 900, 20_000),
        ("(step, random.random(), [random.random() for _ in range(8)])", 30_000, 400_000),
    ],
    ids=["frames", "small objects"],
)
def test_a_forecast_agrees_with_really_filling_the_buffer(cli, item, steps, capacity):
    loop = f"{RING}    replay.append({item})\n"
    cell = forecast(cli, loop, f"--set=STEPS={steps}", f"--set=CAPACITY={capacity}")
    assert capacity >= 20 * max(cell["forecast"]["measured_capacities"])
    filled = f"{OPENING}CAPACITY = {capacity}\nSTEPS = 2 * CAPACITY\n{loop}{PRINT_PEAK}"
    really = int(subprocess.check_output([sys.executable, "-c", filled]))
    assert cell["forecast_bytes"] == pytest.approx(really, rel=0.05)


@pytest.mark.parametrize("leak", [5000, 100_000])
def test_growth_that_goes_on_in_a_full_buffer_is_a_leak_with_a_forecast(cli, leak):
    cell = forecast(cli, f"{RING}{PUSH}    kept.append(b'x' * int({leak}))\n", "--budget=4GB")
    assert (cell["verdict"], cell["bytes_per_step"]) == ("leak", pytest.approx(leak, rel=0.02))
    assert (cell["forecast_bytes"], cell["forecast"]["fits"]) == (pytest.approx(2e9, rel=0.03), True)
    gone = {5000: 2e9 / 5000, 100_000: 4e9 / 120_000}[leak]
    assert cell["exhaustion"]["steps"] == pytest.approx(gone, rel=0.03)


def test_one_process_that_starts_higher_does_not_tilt_the_forecast(cli):
    cell = forecast(cli, "kept.append(b'x' * 300_000 * (CAPACITY == 200))\n" + RING + PUSH)
    assert 200 in cell["forecast"]["measured_capacities"]
    assert cell["forecast_bytes"] == pytest.approx(2e9, rel=0.02)


def test_a_passing_copy_of_the_buffer_counts(cli):
    cell = forecast(cli, RING + PUSH + "    step % 97 or len(b''.join(replay))\n", "--budget=3GB")
    found = cell["forecast"]
    assert (cell["forecast_bytes"], found["fits"]) == (pytest.approx(4e9, rel=0.1), False)
    assert (found["bytes_per_item"], found["full_at_step"]) == pytest.approx((ITEM, 100_000), rel=0.05)


def forecast_with_one_stray_peak(cli, stray):
    """Of the first three capacities, the middle one peaks higher than the copy explains."""
    copy = f"    step % 97 or len(b''.join([*replay, b'x' * ({stray} // 2) * (120 < CAPACITY < 150)]))\n"
    return forecast(cli, RING + PUSH + copy, "--set=ITEM=100_000", "--budget=15GB")


def test_scattered_peaks_are_settled_by_more_capacities(cli):
    cell = forecast_with_one_stray_peak(cli, 1_500_000)
    assert (cell["forecast_bytes"], cell["forecast"]["fits"]) == (pytest.approx(20e9, rel=0.1), False)


def test_peaks_that_stay_scattered_raise_the_upper_end(cli):
    cell = forecast_with_one_stray_peak(cli, 10_000_000)
    assert cell["forecast_bytes"] == pytest.approx(10e9, rel=0.05)
    assert cell["forecast"]["interval"][1] > 16e9
    assert cell["forecast"]["largest_capacity"] < 90_000
    assert "brief peaks" in cell["reason"]
    assert "probably fits" in cell["reason"]
    assert "when full, which probably fits" in Page(cli.folder / "results/latest/report.html").text


def test_a_peak_that_the_smallest_buffer_never_reaches_is_no_copy(cli):
    cell = forecast(cli, RING + PUSH + "    len(replay) > 80 and step % 97 == 0 and b'x' * 30_000_000\n")
    assert cell["forecast"]["interval"] == pytest.approx([2e9, 2e9], rel=0.1)


def test_a_cache_that_runs_short_of_new_keys_gets_no_deadline(cli):
    loop = "import functools\nget = functools.lru_cache(CAPACITY)(lambda key: b'x' * ITEM)\n"
    loop += "random.seed(1)\nfor step in range(3000):\n    get(random.randrange(2000))\n"
    assert forecast(cli, loop, "--budget=1GB")["forecast"]["runs_out_at_step"] is None


def test_a_constant_that_caps_nothing_leaves_the_leak(cli):
    cell = forecast(cli, "replay = []\nfor step in range(STEPS):\n" + PUSH, "--fail-on=over-budget", status=3)
    assert (cell["verdict"], cell["forecast_bytes"]) == ("leak", None)
    assert "CAPACITY makes no difference" in cell["reason"]


@pytest.mark.parametrize(
    ("loop", "why"),
    [
        (RING + PUSH + "    if len(replay) > 250:\n        kept.append(b'x' * (ITEM // 2))\n", "grew faster"),
        (RING + PUSH + "    assert CAPACITY > 1000\n", "failed: The script raised AssertionError"),
        (RING + PUSH + "    step > 250 and kept.append(random.sample(replay, 250))\n", "raised ValueError"),
        (RING.replace("STEPS", "min(CAPACITY, STEPS)") + PUSH, "may be the buffer filling"),
    ],
    ids=[
        "leaks only in a fuller buffer",
        "refuses a small buffer",
        "crashes when it learns",
        "ends once it is full",
    ],
)
def test_what_small_buffers_cannot_show_is_inconclusive(cli, loop, why):
    cell = forecast(cli, loop)
    assert (cell["status"], cell["verdict"]) == ("ok", "inconclusive")
    assert why in cell["reason"]


def test_few_late_samples_do_not_hide_that_a_fuller_buffer_leaks(cli):
    cell = forecast(cli, RING + PUSH + "    if len(replay) > 250:\n        kept.append(b'x' * (ITEM // 2))\n")
    path = cli.stored(cell, "trial-1.csv")
    curve = pandas.read_csv(path, index_col="step").reindex(range(601)).interpolate()
    # Where a busy machine took them.
    curve.loc[[0, 9, 24, 37, 47, 59, 73, 91, 113, 133, 166, 225, 304, 329, 357, 446, 557, 600]].to_csv(path)
    (cell,) = json.loads(cli("report", "results/latest", "--json").stdout)["cells"]
    assert (cell["verdict"], "grew faster" in cell["reason"]) == ("inconclusive", True)


def test_a_buffer_that_something_else_caps_gets_no_forecast(cli):
    cell = forecast(cli, RING.replace("=CAPACITY", "=min(CAPACITY, 250)") + PUSH)
    assert (cell["verdict"], cell["forecast_bytes"]) == ("bounded", None)


@pytest.mark.parametrize(
    ("loop", "options"),
    [
        (BUFFERS["an array that is touched"], ["--set=CAPACITY=1e10"]),
        (RING + PUSH, ["--set=CAPACITY=1e10", "--set=STEPS=1000000", "--memory-limit=100MiB"]),
    ],
    ids=["at once", "on the way"],
)
def test_a_buffer_that_runs_out_of_memory_is_still_forecast(cli, loop, options):
    cell = forecast(cli, loop.replace("CAPACITY", "int(CAPACITY)"), *options)
    assert (cell["status"], cell["verdict"]) == ("memory_limit", "bounded"), cell["reason"]
    assert (cell["forecast_bytes"], cell["forecast"]["fits"]) == (pytest.approx(2e14, rel=0.02), False)


def test_a_forecast_that_only_probably_fits_fails_the_gate(cli):
    forecast(cli, RING + PUSH)
    stored = read_run(RunFolder(cli.folder / "results/latest"))

    def judged(budget):
        return judge_cell(stored.cells[0], stored.manifest.thresholds, budget)

    size, upper = judged(None).forecast.size, judged(None).forecast.interval[1]
    close, ample = judged(round((size + upper) / 2)), judged(round(upper) + 1)
    assert "probably fits" in describe_cell(close)
    assert [exit_status([cell], ["over-budget"]) for cell in (close, ample)] == [1, 0]


def test_the_gate_the_report_and_the_stored_run(cli):
    forecast(cli, RING + PUSH, "--fail-on=over-budget", "--fail-on=leak", "--budget=3GB")
    cell = forecast(cli, RING + PUSH, "--fail-on=over-budget", "--budget=1GiB", status=1)
    assert json.loads(cli("report", "results/latest", "--json").stdout)["cells"] == [cell]
    trials = json.loads(cli.stored(cell, "cell.json").read_text())["trials"]
    assert [trial["role"] for trial in trials] == ["measurement", "capacity", "capacity", "capacity"]
    page = Page(cli.folder / "results/latest/report.html")
    assert "it will need 2.01 GB when full, which is more than the budget of 1 GiB" in page.text
    assert all(words in page.chart_texts()[-1] for words in ("measured", "projected", "the budget of 1 GiB"))


def test_a_release_whose_items_are_smaller_is_better(isolated, index):
    for version, size in (("1.0", 40_000), ("2.0", 20_000), ("2.1", 20_500)):
        index.add("sample", version, source=f"SIZE = {size}")
    script = isolated.script(f"import sample\n{OPENING}ITEM = sample.SIZE\n{RING}{PUSH}")
    targets = [f"--on=sample=={version}" for version in ("1.0", "2.0", "2.1")]
    (change,) = isolated.summary(script, *targets, "--capacity=CAPACITY")["changes"]
    assert (change["to"], change["direction"], change["quantity"]) == ("2.0", "better", "forecast")


def test_a_buffer_on_the_gpu_is_held_against_the_card(cli, gpus):
    gpus.add_torch()
    cell = forecast(
        cli, f"import torch\n{RING}    replay.append(torch.ones(250_000, device='cuda'))\n", "--gpu"
    )
    found = cell["forecast"]
    assert (cell["verdict"], found["memory"], found["bytes_per_item"]) == ("bounded", "gpu", 1_000_000)
    assert (found["budget_bytes"], found["fits"]) == (16 * GIB, False)


@pytest.mark.parametrize(
    "written", ["1_000_000", "1e6", "int(1e6)", "10**6", "1000 * THOUSAND", "15625 << 6"]
)
def test_a_capacity_is_read_as_people_write_it(tmp_path, written):
    (tmp_path / "script.py").write_text(f"THOUSAND = 1000\nSIZE = {written}\n{IDLE}")
    case = load_case(str(tmp_path / "script.py"))
    (variant,) = plan_variants([case], Spec(capacity="SIZE"))
    assert variant.capacity.value == 1_000_000


@pytest.mark.parametrize(
    ("written", "options", "message"),
    [
        ("5", ["--capacity=SISE"], "no such top-level constant. There are: SIZE"),
        ("None", ["--capacity=SIZE"], "--set SIZE=NUMBER"),
        *[
            (text, ["--capacity=SIZE"], "--set SIZE=NUMBER")
            for text in ("len(x)", "-1", "9**9**9", "SIZE", "True")
        ],
        ("5", ["--fail-on=over-budget"], "--capacity"),
        ("5", ["--capacity=SIZE", "--budget=lots"], "is not a size"),
    ],
)
def test_what_cannot_be_forecast_is_refused(cli, written, options, message):
    result = cli("run", cli.script(f"SIZE = {written}\n{IDLE}"), "--on=current", *options, status=2)
    assert message in " ".join(result.stderr.split())


def test_a_brief_copy_of_the_buffer_counts_towards_the_need(cli):
    source = """
    import collections
    CAPACITY = 100_000
    replay = collections.deque(maxlen=CAPACITY)
    for step in range(900):
        replay.append(b"x" * 50_000)
        if step % 100 == 99:
            b"".join(replay)
    """
    cell = cli.cell(cli.script(source), "--on", "current", "--capacity=CAPACITY", "--budget=8GB")
    assert (cell["forecast_bytes"], cell["forecast"]["fits"]) == (pytest.approx(10e9, rel=0.1), False)
