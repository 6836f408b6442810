"""A script behaves under the probe as it does under plain Python, and is still measured."""

import os
import subprocess
import sys

import pytest

LEAK = """
kept = []
for step in range(300):
    kept.append(b"x" * (20_000 + step % 2))
"""
DAEMON = "import os, sys\nif os.fork():\n    {leave}\nos.setsid()\nif os.fork():\n    {leave}\n"
RESTART = "import os, sys\nif 'AGAIN' not in os.environ:\n    os.environ['AGAIN'] = '1'\n    {call}\n"
OPENINGS = {
    "closes-every-descriptor": "import os\nos.closerange(3, 65536)",
    "sets-a-socket-timeout": "import os, socket\nsocket.setdefaulttimeout(0)\nos.closerange(3, 65536)",
    "mocks-built-ins": "from unittest import mock\n"
    "for name in ('builtins.open', 'os.write', 'os.read', 'os.getpid', 'time.monotonic', 'gc.collect',\n"
    "             'json.dumps', 'resource.getrusage', 'builtins.max', 'builtins.vars'):\n"
    "    mock.patch(name, lambda *_, **__: 1 / 0).start()",
    "execv": RESTART.format(call="os.execv(sys.executable, [sys.executable, *sys.argv])"),
    "execlp-with-options": RESTART.format(
        call="os.execlp(sys.executable, 'py', '-u', '-W', 'ignore', __file__)"
    ),
    "execve-of-orig-argv": RESTART.format(call="os.execve(sys.executable, sys.orig_argv, os.environ)"),
    "exec-through-env": RESTART.format(call="os.execvp('env', ['env', 'A=1', sys.executable, __file__])"),
    "daemon": DAEMON.format(leave="os._exit(0)"),
    "daemon-whose-parents-exit-slowly": "import atexit, time\natexit.register(time.sleep, 0.1)\n"
    + DAEMON.format(leave="sys.exit()"),
}


@pytest.mark.parametrize("opening", OPENINGS)
def test_the_leak_is_found_whatever_the_script_does_first(cli, opening):
    cell = cli.cell(cli.script(OPENINGS[opening] + LEAK))
    assert (cell["status"], cell["verdict"], cell["steps"]) == ("ok", "leak", 300)
    assert cell["bytes_per_step"] == pytest.approx(20_000, rel=0.02)


def test_no_sample_is_written_into_a_file_that_took_our_descriptor(cli):
    script = cli.script("""
        import os
        for step in range(100):
            if step == 10:
                ours = max(map(int, os.listdir("/proc/self/fd")))
                os.dup2(os.open("data", os.O_RDWR | os.O_CREAT), ours)
            if step >= 10:
                os.write(ours, b".")
    """)
    assert cli.cell(script)["steps"] == 100
    assert (cli.folder / "data").read_bytes() == b"." * 90


def test_the_script_sees_what_plain_python_shows_it(cli):
    script = cli.script("""
        import os, sys
        print(type(__loader__).__name__, __loader__.name, __spec__, __package__)
        print(sys.orig_argv[1:] == sys.argv)
        print(os.open(os.devnull, os.O_RDONLY), __loader__.get_source("__main__")[:10].split())
        for step in range(20):
            pass
        sys.excepthook = lambda kind, *_: print("hooked", kind.__name__)
        raise KeyError
    """)
    plain = subprocess.run(
        [sys.executable, script], cwd=cli.folder, capture_output=True, text=True, check=False
    )
    cell = cli.cell(script, status=3)
    assert cli.stored(cell, "trial-1.log").read_text() == plain.stdout
    assert "our fault" not in cell["reason"]


def test_steps_count_on_across_restarts(cli):
    script = cli.script("""
        import os, sys
        life = int(sys.argv[1])
        for step in range(8):
            pass
        if life < 3:
            os.execv(sys.executable, [sys.executable, __file__, str(life + 1)])
    """)
    assert cli("run", script, "--json", "--", "1").stdout.count('"steps": 24,') == 1


SLOW_LEAK = (
    "import time\nkept = []\nwhile len(kept) < 250:\n    kept.append(b'x' * 200_000)\n    time.sleep(0.008)\n"
)


@pytest.mark.slow
def test_a_script_that_fails_only_under_the_probe_is_measured_from_outside(cli):
    cell = cli.cell(cli.script("import sys\nassert sys._getframe().f_back is None\n" + SLOW_LEAK))
    assert (cell["status"], cell["verdict"], cell["step_unit"]) == ("ok", "leak", "second")
    assert (cell["live_bytes_per_step"], "our fault" in cell["reason"]) == (None, True)


def test_a_script_that_only_needed_a_second_try_is_not_put_down_to_the_probe(cli):
    script = cli.script("import os\nwas_there = os.path.exists('a')\nopen('a', 'w')\nassert was_there")
    cell = cli.cell(script, status=3)
    assert (cell["status"], "our fault" in cell["reason"]) == ("crashed", False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "hand_over",
    [
        f"os.execv(sys.executable, [sys.executable, '-c', {SLOW_LEAK!r}])",
        "if not sys.argv[1:]:\n"
        "    subprocess.Popen([sys.executable, __file__, 'go'], start_new_session=True)\n"
        f"    sys.exit()\n{SLOW_LEAK}",
    ],
    ids=["to-another-program", "to-a-detached-copy"],
)
def test_where_the_probe_is_lost_the_work_is_sampled_from_outside(cli, hand_over):
    cell = cli.cell(cli.script("import os, subprocess, sys\n" + hand_over))
    assert (cell["status"], cell["verdict"], cell["step_unit"]) == ("ok", "leak", "second")


def test_shared_memory_that_the_script_leaves_is_removed_as_python_would(cli):
    script = cli.script("""
        from multiprocessing import shared_memory
        print(shared_memory.SharedMemory(create=True, size=4096).name, flush=True)
        for step in range(20):
            pass
    """)
    name = cli.stored(cli.cell(script), "trial-1.log").read_text().split()[0]
    assert name.startswith("psm_")
    assert not os.path.exists(f"/dev/shm/{name}")
