"""The probe on real processes, under the oldest Python it supports and the current one."""

import ctypes
import os
import signal
import sys
import textwrap
import threading
import types
from pathlib import Path

import pandas
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakmatrix.cases.script import load_case
from leakmatrix.cases.stepping import StepOptions, plan_steps
from leakmatrix.execution.local_runner import run_probe
from leakmatrix.execution.runner import Job
from leakmatrix.probe import allocators, outbox, proctree
from leakmatrix.probe.sample import HOST_COLUMNS
from leakmatrix.units import GIB, MIB
from support import is_gone, wait_until

# On a busy machine, samples there are up to three steps apart.
LAST_SAMPLES_BEFORE_STEP_13 = (10, 11, 12)
SPAWN_DAEMON = """
import subprocess, time
daemon = subprocess.check_output("setsid sleep 600 >/dev/null 2>&1 & echo $!", shell=True)
print(int(daemon), flush=True)
"""


@pytest.fixture(params=["3.6", "current"])
def events(request, tmp_path, old_python):
    python = Path(sys.executable) if request.param == "current" else old_python(request.param)

    def start(source, stop=None, **settings):
        path = tmp_path / "script.py"
        path.write_text(textwrap.dedent(source))
        case = load_case(str(path))
        line = plan_steps(case.source, path.name, StepOptions()).first.loop_line
        settings = {"max_steps": None, "memory_limit": GIB, "timeout": 60} | settings
        job = Job(str(path), case.source, line, outer_line=line, timed_lines=(line,), **settings)
        return run_probe(python, dict(os.environ), job, stop or threading.Event())

    return start


@pytest.fixture
def probe(events):
    def run(source, **settings):
        seen = list(events(source, **settings))
        curve = pandas.DataFrame([event["sample"] for event in seen if event["event"] == "sample"])
        log = "".join(event["text"] for event in seen if event["event"] == "log")
        return types.SimpleNamespace(curve=curve, log=log, exit=seen[-1])

    return run


def rate(curve, column):
    half = curve[curve.step >= curve.step.max() / 2]
    return (half[column].iloc[-1] - half[column].iloc[0]) / (half.step.iloc[-1] - half.step.iloc[0])


def test_python_3_6_is_really_3_6(old_python):
    assert os.popen(f"'{old_python('3.6')}' -V").read().startswith("Python 3.6.")


def test_every_column_is_read(probe):
    curve = probe("for step in range(20): pass").curve
    assert set(curve.columns) == set(HOST_COLUMNS)
    assert curve.notna().all(axis=None)
    assert list(curve.step[:5]) == list(range(5))
    assert curve.step.iloc[-1] == 20


def test_the_probe_does_not_grow(probe):
    curve = probe("for step in range(2_000_000): pass").curve
    settled = curve[curve.step > 1000].iloc[:-1]
    assert len(settled) > 30
    assert settled.python_blocks.iloc[-1] == settled.python_blocks.iloc[0]
    assert settled.pymalloc_bytes.iloc[-1] == settled.pymalloc_bytes.iloc[0]
    assert settled.malloc_bytes.iloc[-1] == settled.malloc_bytes.iloc[0]


def test_small_objects_and_malloc_are_told_apart(probe):
    curve = probe("""
        import ctypes
        chain = None
        malloc = ctypes.CDLL(None).malloc
        for step in range(2000):
            chain = (chain, bytes(400))
            malloc(10000)
    """).curve
    assert rate(curve, "malloc_bytes") == pytest.approx(10016, rel=0.01)
    assert rate(curve, "pymalloc_bytes") == pytest.approx(504, rel=0.02)
    assert rate(curve, "python_blocks") == pytest.approx(2, rel=0.01)


def test_threads_and_descriptors_are_counted(probe):
    curve = probe("""
        import os, threading, time
        for step in range(30):
            os.pipe()
            threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
    """).curve
    assert (rate(curve, "threads"), rate(curve, "fds")) == (1, 2)


def test_what_collecting_and_trimming_gave_back_is_recorded(probe):
    curve = probe("""
        pins = []
        for step in range(10):
            cycle = [[b"x" * 50000 for _ in range(100)]]
            cycle.append(cycle)
            pins.append(b"x" * 60000)
            del cycle
    """).curve
    assert curve.collected_bytes.iloc[1:].min() == pytest.approx(5e6, rel=0.05)
    assert curve.trimmed_bytes.iloc[1:].min() > 4e6


def test_garbage_stays_where_the_script_turned_the_collector_off(probe):
    curve = probe("""
        import gc
        gc.disable()
        for step in range(100):
            cycle = [b"x" * 10000]
            cycle.append(cycle)
    """).curve
    assert rate(curve, "malloc_bytes") == pytest.approx(10000, rel=0.02)
    assert curve.collected_bytes.isna().all()


def test_the_script_runs_as_it_would_alone(probe, tmp_path):
    (tmp_path / "recorder.py").write_text("NAME = 'sibling'")
    result = probe("""
        import os, sys, recorder
        for step in range(100):
            if step % 2:
                continue
        else:
            print(__name__, os.path.basename(__file__), sys.argv == [__file__], recorder.NAME, step)
    """)
    assert result.log == "__main__ script.py True sibling 99\n"
    assert result.curve.step.iloc[-1] == 100


def test_an_endless_loop_is_shortened(probe):
    result = probe("n = 0\nwhile True:\n    n += 1\nprint(n)", max_steps=777)
    assert (result.log, result.curve.step.iloc[-1], result.exit["exit_code"]) == ("777\n", 777, 0)


def test_an_exception_shows_only_the_scripts_frames_and_keeps_the_samples(probe):
    result = probe("for step in range(20):\n    1 / (12 - step)\n")
    assert result.exit["error"] == {
        "type": "ZeroDivisionError",
        "message": "division by zero",
        "is_about_step": False,
        "out_of_gpu_memory": False,
    }
    assert 'script.py", line 2' in result.log
    assert result.log.count("File ") == 1
    assert result.curve.step.iloc[-1] in LAST_SAMPLES_BEFORE_STEP_13


def test_a_segfault_keeps_the_samples(probe):
    result = probe("import ctypes\nfor step in range(20):\n    step < 12 or ctypes.string_at(0)\n")
    assert result.exit["exit_code"] == -signal.SIGSEGV
    assert result.curve.step.iloc[-1] in LAST_SAMPLES_BEFORE_STEP_13


def test_the_memory_limit_counts_children(probe):
    result = probe(
        """
        import subprocess, sys, time
        for step in range(3):
            subprocess.Popen([sys.executable, "-c", "import time; kept = b'x' * 50_000_000; time.sleep(600)"])
        time.sleep(600)
        """,
        memory_limit=120 * MIB,
    )
    assert result.exit["ending"] == "memory_limit"


def test_pages_shared_after_a_fork_count_once(probe):
    result = probe(
        """
        import os, time
        shared = b"x" * 80_000_000
        for step in range(4):
            os.fork() or time.sleep(600)
            time.sleep(0.1)
        """,
        memory_limit=200 * MIB,
    )
    last = result.curve.iloc[-1]
    assert (result.exit["ending"], last.processes) == ("exited", 5)
    assert 80e6 < last.anon_bytes + last.children_anon_bytes < 120e6


def test_a_timeout_ends_a_script_that_ignores_sigterm(probe):
    source = "import signal, time\nsignal.signal(15, signal.SIG_IGN)\nwhile True:\n    time.sleep(600)"
    assert probe(source, timeout=1).exit["ending"] == "timeout"


def test_a_daemon_does_not_outlive_the_case(probe):
    result = probe(SPAWN_DAEMON + "for step in range(2): pass")
    assert result.curve.processes.iloc[-1] == 2
    assert is_gone(int(result.log))


def test_stop_ends_the_whole_tree(events):
    stop, seen = threading.Event(), []
    for event in events(SPAWN_DAEMON + "while True: time.sleep(0.01)", stop):
        seen.append(event)
        if event["event"] == "sample" and event["sample"]["step"] == 3:
            stop.set()
    assert seen[-1]["ending"] == "stopped"
    assert is_gone(seen[0]["pid"])
    assert is_gone(int("".join(event["text"] for event in seen if event["event"] == "log")))


def test_the_case_and_its_children_die_with_a_killed_supervisor(events):
    pids = []
    for event in events("import os, time\nos.fork() or time.sleep(600)\nwhile True: time.sleep(600)"):
        if event["event"] == "start":
            case = psutil.Process(event["pid"])
        elif event["event"] == "sample":
            pids = [case.pid, *(child.pid for child in case.children())]
            case.parent().kill()
    assert len(pids) == 2
    wait_until(lambda: all(map(is_gone, pids)))


def test_a_flood_of_output_keeps_its_start_and_end(probe):
    log = probe("for step in range(20000):\n    print(step, 'x' * 500)").log
    assert len(log) < outbox.LOG_HEAD_BYTES + outbox.LOG_TAIL_BYTES + 100
    assert log.startswith("0 x")
    assert "bytes of output left out" in log
    assert log.splitlines()[-1].startswith("19999 x")


def test_scanning_proc_finds_the_same_tree_as_psutil():
    shell = psutil.Popen(["sh", "-c", "sleep 600 & sh -c 'sleep 600 & wait' & wait"], start_new_session=True)
    try:
        wait_until(lambda: len(shell.children(recursive=True)) == 3)
        expected = sorted(child.pid for child in shell.children(recursive=True))
        assert proctree.descendants_by_scanning(shell.pid) == expected
        assert proctree.descendants(shell.pid) == expected
    finally:
        os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()


@given(previous=st.integers(0, 2**40), change=st.integers(-(2**31), 2**31 - 1))
def test_32_bit_counters_are_unwrapped(previous, change):
    actual = max(0, previous + change)
    assert allocators.unwrap(previous, actual % 2**32) == actual


def test_the_old_mallinfo_follows_a_heap_past_4_gib():
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    malloc = allocators.Glibc(types.SimpleNamespace(mallinfo=libc.mallinfo, malloc_trim=libc.malloc_trim))
    before, blocks = malloc.used_and_free()[0], []
    for _ in range(5):
        # Never touched, so it costs no real memory.
        blocks.append(ctypes.c_void_p(libc.malloc(ctypes.c_size_t(GIB))))
        used = malloc.used_and_free()[0]
    for block in blocks:
        libc.free(block)
    assert used - before == pytest.approx(5 * GIB, rel=0.001)
