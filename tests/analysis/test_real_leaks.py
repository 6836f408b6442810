"""Small scripts that really misbehave, from the command line to the verdict."""

import psutil
import pytest

from support import LEAKING

CHILD_THAT_GROWS = """
import multiprocessing
def serve(pipe):
    keep = lambda: (b"x" * pipe.recv(), pipe.send(0))
    list(iter(keep, None))
ours, theirs = multiprocessing.Pipe()
multiprocessing.get_context("fork").Process(target=serve, args=(theirs,), daemon=True).start()
"""


# A bytes object has a header of 33, malloc adds 8 and rounds up to 16, and a list's pointer takes 8.
@pytest.mark.parametrize(
    ("set_up", "step", "kinds", "rate"),
    [
        ("kept = []", "kept.append(b'x' * 50_000)", ["native"], 50_048 + 8),
        ("kept = []", "kept.append([bytes(463) for _ in range(40)])", ["python"], 40 * (496 + 8) + 64 + 8),
        (
            "import mmap; kept = []",
            "kept.append(mmap.mmap(-1, 40960)); kept[-1].write(b'x' * 40960)",
            ["native"],
            # Ten pages, and the object.
            40_960 + 96 + 8,
        ),
        (CHILD_THAT_GROWS, "ours.send(100_000); ours.recv()", ["children"], 100_048 + 64 + 8),
    ],
    ids=["malloc", "small-objects", "mapped", "child"],
)
def test_leaks_get_their_kind_and_rate(cli, set_up, step, kinds, rate):
    cell = cli.cell(cli.script(f"{set_up}\nfor step in range(400):\n    {step}"), "--on", "current")
    assert (cell["status"], cell["verdict"], cell["kinds"], cell["steps"]) == ("ok", "leak", kinds, 400)
    assert cell["bytes_per_step"] == pytest.approx(rate, rel=0.005)
    # Objects differ by a few bytes between Pythons.
    assert cell["interval"][0] - 32 <= rate <= cell["interval"][1] + 32


def test_leaked_descriptors_are_a_leak(cli):
    cell = cli.cell(cli.script("import os\nfor step in range(100):\n    os.dup(0)"), "--on", "current")
    assert (cell["verdict"], cell["kinds"]) == ("leak", ["fds"])


@pytest.mark.parametrize(
    ("set_up", "step", "verdict"),
    [
        ("", "pass", "flat"),
        ("", "cycle = [b'x' * 100_000]; cycle.append(cycle)", "flat"),
        ("import collections; ring = collections.deque(maxlen=300)", "ring.append(b'x' * 50_000)", "bounded"),
    ],
    ids=["idle", "garbage", "ring"],
)
def test_look_alikes_are_not_leaks(cli, set_up, step, verdict):
    cell = cli.cell(cli.script(f"{set_up}\nfor step in range(2000):\n    {step}"), "--on", "current")
    assert cell["verdict"] == verdict


@pytest.mark.parametrize(("steps", "verdict"), [(400, "inconclusive"), (5000, "flat")])
def test_garbage_is_named_and_is_clean_once_python_is_seen_to_collect_it(cli, steps, verdict):
    script = cli.script(f"for step in range({steps}):\n    cycle = [b'x' * 400_000]; cycle.append(cycle)")
    cell = cli.cell(script, "--on", "current")
    assert (cell["verdict"], cell["kinds"], "In plain Python" in cell["reason"]) == (
        verdict,
        ["garbage"],
        True,
    )


@pytest.mark.parametrize("made_at", [0, 10])
def test_filling_an_array_that_was_allocated_early_is_no_leak(cli, made_at):
    source = f"""
        import numpy
        for step in range(400):
            if step == {made_at}:
                store = numpy.empty((900, 20_000))
            if step >= {made_at}:
                store[step] = 1
    """
    cell = cli.cell(cli.script(source), "--on", "current")
    assert (cell["verdict"], "allocated at the start" in cell["reason"]) == ("inconclusive", True)


def test_a_leak_says_when_memory_will_be_gone(cli):
    cell = cli.cell(cli.script(LEAKING), "--on", "current")
    end = cell["exhaustion"]
    assert end["memory_bytes"] <= psutil.virtual_memory().total
    assert end["steps"] == pytest.approx(end["memory_bytes"] / 20_000, rel=0.02)
    assert end["seconds"] > 0
    assert "would be gone after" in cell["reason"]


def test_a_script_with_no_descriptors_left_is_still_sampled(cli):
    script = cli.script("""
        import contextlib, os, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        for step in range(100):
            with contextlib.suppress(OSError):
                os.dup(0)
    """)
    cell = cli.cell(script, "--on", "current")
    assert (cell["status"], cell["steps"]) == ("ok", 100)


def test_a_runaway_is_stopped_and_still_judged(cli):
    script = cli.script("kept = []\nwhile True:\n    kept.append(b'x' * 5_000_000)")
    cell = cli.cell(script, "--on", "current", "--memory-limit", "300MiB")
    assert (cell["status"], cell["verdict"]) == ("memory_limit", "leak")
    assert cell["bytes_per_step"] == pytest.approx(5e6, rel=0.01)


def test_a_crash_is_judged_and_costs_no_other_cell(cli):
    crashing = cli.script(LEAKING + "    assert step < 150, 'gave up'", "crashing.py")
    crashed, whole = cli.summary(crashing, cli.script(LEAKING), "--on", "current", status=3)["cells"]
    assert (crashed["status"], crashed["verdict"], whole["status"]) == ("crashed", "leak", "ok")
    assert "AssertionError: gave up" in crashed["reason"]


def test_a_timeout_before_the_loop_leaves_unknowns_null(cli):
    script = cli.script("import time\ntime.sleep(600)\n" + LEAKING)
    cell = cli.cell(script, "--on", "current", "--timeout", "1", status=3)
    assert cell["status"] == "timeout"
    assert [cell[key] for key in ("verdict", "bytes_per_step", "interval", "steps")] == [None] * 4


def test_repeats_are_fresh_processes_in_one_cell(cli):
    script = cli.script("import os\nprint(os.getpid())\n" + LEAKING)
    cell = cli.cell(script, "--on", "current", "--repeat", "3")
    assert len({cli.stored(cell, f"trial-{number}.log").read_text() for number in (1, 2, 3)}) == 3
    assert "trials: leak, leak, leak" in cell["reason"]


def test_repeats_that_disagree_are_inconclusive(cli):
    first_time_only = "import os\nSIZE = 0 if os.path.exists('ran') else 20_000\nopen('ran', 'w').close()\n"
    script = cli.script(first_time_only + "kept = b''\nfor step in range(200):\n    kept += b'x' * SIZE")
    assert cli.cell(script, "--on", "current", "--repeat", "2")["verdict"] == "inconclusive"
