"""`leakmatrix watch` on real processes."""

import json
import os
import shlex
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
import pytest

import leakmatrix
from stand_in_gpu import CUDA, TURING
from support import HOSTILE, Page, Terminal, is_gone, wait_until

# A step's number follows the clock, so that a busy machine does not bend the curve.
PRELUDE = """
import collections, ctypes, os, signal, sys, threading, time
kept = []
def steps(count=10**6):
    began = time.monotonic()
    for step in range(count):
        time.sleep(max(0, began + 0.02 * step - time.monotonic()))
        yield step
def ready():
    print(flush=True)
"""
LEAK = "ready()\nfor step in steps():\n    kept.append(b'x' * 65536)\n"
IDLE = "ready()\ntime.sleep(600)\n"
RATE = 65536 / 0.02
SECRET = "hunter2hunter2"


@pytest.fixture
def start(cli):
    jobs = []

    def start(source, *arguments, variables=None):
        name = cli.script(PRELUDE + textwrap.dedent(source), "job.py")
        job = subprocess.Popen(
            [sys.executable, name, *arguments],
            cwd=cli.folder,
            env=cli.variables | (variables or {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        jobs.append(job)
        job.stdout.readline()
        return job

    yield start
    for job in jobs:
        # Nobody has waited for it, so the group's id is still its own.
        os.killpg(job.pid, signal.SIGKILL)
        job.communicate()


def watch(cli, job, seconds=4, *options, status=0):
    result = cli("watch", job.pid, "--for", seconds, "--json", *options, status=status)
    (cell,) = json.loads(result.stdout)["cells"]
    return cell


def begin(cli, job, *options):
    watcher = cli.start("watch", job.pid, *options)
    assert "Watching" in watcher.stderr.readline()
    return watcher


def test_a_leak_gives_an_ordinary_run(cli, start):
    job = start(LEAK)
    cell = watch(cli, job, 4, "--out", "run", "--fail-on", "leak", status=1)
    assert (cell["verdict"], cell["status"], cell["step_unit"], cell["kinds"]) == ("leak", "ok", "second", [])
    assert cell["bytes_per_step"] == pytest.approx(RATE, rel=0.15)
    assert (cell["watch"]["pid"], cell["watch"]["ending"]) == (job.pid, "time")
    assert cell["exhaustion"]["memory_bytes"] == cell["watch"]["limit_bytes"]

    run = leakmatrix.load(cli.folder / "run")
    assert (run.summary["cells"], run.summary["missing"]) == ([cell], [])
    assert run.curves()["anon_bytes"].notna().all()
    command = f"cd {cli.folder} && leakmatrix run --explain -- {sys.executable} job.py"
    assert cli("report", "run").stdout.endswith(f"{command}\n")
    page = Page(cli.folder / "run/report.html").text
    assert "leakmatrix run --explain -- " in page
    assert not [word for word in ("backend", "The script", "maintainer", "live heap") if word in page]
    assert "only watched" in cli("issue", "run", status=2).stderr


def test_a_watch_can_be_compared_with_a_run(cli, start, example):
    watch(cli, start(IDLE), 1, "--out", "run")
    cli("report", "run", example, "--out", "both")
    assert "Process " in Page(cli.folder / "both/report.html").text
    assert "only watched" in cli("issue", "both", "--case", "job", status=2).stderr


@pytest.mark.parametrize(
    "body",
    [
        "b'x' * 2**20",
        "kept.append(b'x' * 65536); del kept[:-60]",
        "kept.append(b'x' * 2**18); step % 40 or kept.clear()",
    ],
    ids=["clean", "bounded", "sawtooth"],
)
def test_what_is_no_leak(cli, start, body):
    cell = watch(cli, start(f"ready()\nfor step in steps():\n    {body}\n"), 5, "--fail-on", "leak")
    assert cell["verdict"] != "leak"


@pytest.mark.parametrize("ending", ["pass", "del kept; time.sleep(1.5)"])
def test_an_exit_does_not_hide_a_leak(cli, start, ending):
    job = start(f"ready()\ninput()\nfor step in steps(200):\n    kept.append(b'x' * 2**18)\n{ending}\n")
    watcher = begin(cli, job, "--json")
    job.stdin.write(b"\n")
    job.stdin.flush()
    (cell,) = json.loads(watcher.communicate()[0])["cells"]
    assert (watcher.returncode, cell["verdict"], cell["watch"]["ending"]) == (0, "leak", "exit")


def test_the_child_that_leaks_is_named(cli, start):
    source = """
        data = b"x" * 2**27
        for number in range(2):
            if not os.fork():
                for step in steps():
                    number and kept.append(b"x" * 65536)
        ready()
        os.wait()
    """
    cell = watch(cli, start(source))
    assert (cell["verdict"], cell["processes"][0]["name"]) == ("leak", "worker 1")
    leaks = {each["name"]: each["verdict"] == "leak" for each in cell["processes"]}
    assert leaks == {"main": False, "worker 0": False, "worker 1": True}
    # What the three share is counted once.
    assert cell["breakdown"]["start_up_bytes"] < 1.5 * 2**27


def test_copy_on_write_is_no_leak(cli, start):
    # Small, since the more pages are shared, the less often they are counted.
    source = """
        data = [str(number) for number in range(250_000)]
        if not os.fork():
            for step in steps():
                data[300 * step : 300 * step + 300]
        ready()
        os.wait()
    """
    cell = watch(cli, start(source), 6)
    assert (cell["verdict"], cell["rule"]) == ("bounded", "copy_on_write")


def test_leaked_descriptors(cli, start):
    cell = watch(cli, start("ready()\nfor step in steps():\n    step % 2 or os.dup(0)\n"))
    assert (cell["verdict"], cell["kinds"]) == ("leak", ["fds"])


def test_a_growing_ram_file_is_seen_without_touching_the_process(cli, start):
    source = """
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, lambda *_: os._exit(1))
        peak = len(b"x" * 2**27)
        file = os.memfd_create("cache")
        ready()
        for step in steps():
            os.write(file, b"x" * 65536)
    """
    job = start(source)
    watcher = begin(cli, job, "--for", 4, "--json")
    (cell,) = json.loads(watcher.communicate()[0])["cells"]
    assert (cell["verdict"], cell["kinds"], cell["watch"]["ending"]) == ("leak", ["shared"], "time")
    # Writing to clear_refs would have reset it.
    status = Path(f"/proc/{job.pid}/status").read_text()
    assert int(status.partition("VmHWM:")[2].split()[0]) * 1024 > 2**27


def test_a_terminal_shows_the_verdict_so_far_and_ctrl_c_gives_the_report(cli, start):
    job = start(LEAK)
    with Terminal(cli, "watch", str(job.pid)) as terminal:
        terminal.expect(r"left of[\s\S]*so far leak")
        assert terminal.interrupt() == 0
        assert terminal.text.rstrip().endswith("job.py")
    assert leakmatrix.load(cli.folder / "results/latest").cells[0].watch["ending"] == "interrupt"
    assert not is_gone(job.pid)


def test_a_watch_that_is_killed_leaves_a_run(cli, start):
    watcher = begin(cli, start(LEAK), "--out", "run")
    wait_until(lambda: leakmatrix.load(cli.folder / "run").cells[0].verdict == "leak")
    watcher.kill()
    watcher.communicate()
    assert "The watch was cut off" in cli("report", "run").stderr


def test_secrets_are_neither_stored_nor_shown(cli, start):
    words = ["--password", f"a {SECRET}", f"--token={SECRET}", f"db://me:{SECRET}@host/x", "fromTheVariable"]
    child = f"import subprocess\nsubprocess.Popen(['x db://:{SECRET}@host', '600'], executable='sleep')\n"
    job = start(child + IDLE, *words, variables={"DB_PASSWORD": "fromTheVariable"})
    result = cli("watch", job.pid, "--for", 1, "--out", "run")
    stored = [path.read_text() for path in (cli.folder / "run").rglob("*") if path.is_file()]
    for text in (result.stdout, result.stderr, *stored):
        assert SECRET not in text
        assert "fromTheVariable" not in text
    assert "Put the secrets back" in result.stdout


def test_a_shell_reads_the_last_command_back_word_for_word(cli, start):
    words = [HOSTILE, "it's; $(true)", "", "two\nlines", os.fsdecode(b"\xff"), "~/x"]
    shown = cli("watch", start(IDLE, *words).pid, "--for", 0.2).stdout.partition("again with:\n")[2]
    stand_in = 'leakmatrix() { printf \'%s\\0\' "$PWD" "$@"; }\n'
    read_back = subprocess.run(["bash", "-c", stand_in + shown], capture_output=True, check=True).stdout
    expected = [str(cli.folder), "run", "--explain", "--", sys.executable, "job.py", *words, ""]
    assert os.fsdecode(read_back).split("\0") == expected
    assert "img" not in [tag for tag, _ in Page(cli.folder / "results/latest/report.html").tags]


def test_a_title_is_not_offered_as_a_command(cli):
    with subprocess.Popen(["server: master [app]"], executable="cat", stdin=subprocess.PIPE) as job:
        assert cli("watch", job.pid, "--for", 0.2).stdout.endswith("-- COMMAND\n")


@pytest.mark.skipif(os.getuid() != 0, reason="only root can start a process as another user")
def test_another_users_process_needs_no_rights(cli, start):
    # Without its capabilities, root is refused like anyone else, and can still read this Python.
    job = start("os.setuid(65534)\nos.fork() or time.sleep(600)\n" + LEAK)
    cli.program = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", *cli.program]
    cell = watch(cli, job)
    assert cell["verdict"] == "leak"
    assert {"descriptors", "shared_pages", "folder"} <= set(cell["watch"]["unread"])
    assert "could not read its open descriptors" in cell["reason"]
    assert cell["breakdown"]["shared_bytes"] is None


def test_bad_ids_are_refused_with_the_cause(cli, start):
    def refusal(pid, *options):
        return cli("watch", *options, "--", pid, status=2).stderr

    assert "no process 99999999" in refusal(99999999)
    assert "no process -1" in refusal(-1)
    assert "not a usable time" in refusal(os.getpid(), "--for=nan")
    job = start("threading.Thread(target=time.sleep, args=[600]).start()\n" + IDLE)
    thread = next(each.id for each in psutil.Process(job.pid).threads() if each.id != job.pid)
    assert f"is a thread of process {job.pid}" in refusal(thread)
    ended = start("ready()")
    wait_until(lambda: is_gone(ended.pid))
    assert "zombie" in refusal(ended.pid)
    cli.program = ["sh", "-c", f"exec {shlex.join(cli.program)} watch $$"]
    assert "leakmatrix itself" in cli(status=2).stderr
    assert not (cli.folder / "results").exists()


def test_a_kernel_thread_is_refused(cli):
    if not (psutil.pid_exists(2) and psutil.Process(2).name() == "kthreadd"):
        pytest.skip("no kernel thread is visible here")
    assert "kernel thread" in cli("watch", 2, status=2).stderr


GPU_LEAK = CUDA + "start()\nready()\nfor step in steps():\n    allocate(2**21)\n"


def on_card(gpus, index=0):
    return {"CUDA_VISIBLE_DEVICES": gpus.uuid(index)}


def test_a_leak_on_the_second_card(cli, start, gpus):
    gpus.install(TURING, TURING)
    cell = watch(cli, start(GPU_LEAK, variables=on_card(gpus, 1)))
    assert (cell["verdict"], cell["kinds"], cell["gpu"]["driver_scope"]) == ("leak", ["gpu"], "process")
    assert cell["bytes_per_step"] == pytest.approx(2**21 / 0.02, rel=0.15)
    assert "the card's 16 GiB will be used up" in cell["reason"]
    assert "--gpu" in cell["watch"]["command"]


@pytest.mark.parametrize("source", [IDLE, CUDA + "start()\n" + IDLE])
def test_another_jobs_gpu_leak_is_not_ours(cli, start, gpus, source):
    gpus.start_another_job(0, "while True: allocate(2**21); time.sleep(0.02)")
    cell = watch(cli, start(source, variables=on_card(gpus)), 3)
    assert (cell["verdict"], bool(cell["gpu"])) == ("flat", source != IDLE)


@pytest.mark.parametrize("quirk", ["host-pids", "zero-memory", "no-list"])
def test_a_gpu_leak_that_the_driver_does_not_attribute_is_not_flat(cli, start, gpus, quirk):
    gpus.quirk(quirk)
    cell = watch(cli, start(GPU_LEAK, variables=on_card(gpus)), 3)
    assert (cell["verdict"], cell["rule"]) == ("inconclusive", "gpu_shared")
    assert "gpu" in cell["watch"]["unread"]
