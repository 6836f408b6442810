"""The Python API, as a notebook or a program uses it."""

import json
import os
import re
import shutil
import signal
import site
import subprocess
import sys
import threading
from pathlib import Path

import pandas
import psutil
import pytest

import leakmatrix
from leakmatrix.environments.cache import Cache
from leakmatrix.environments.index_settings import IndexSettings
from leakmatrix.environments.interpreters import inspect_interpreter
from leakmatrix.environments.tools import Tools
from support import IDLE, LEAKING, ROOT, is_gone, wait_until


@pytest.fixture(autouse=True)
def silent(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    yield
    assert tuple(capfd.readouterr()) == ("", "")


def test_only_four_names_are_public():
    public = [name for name in dir(leakmatrix) if not name.startswith("_")]
    assert public == ["LeakmatrixError", "judge", "load", "run"]


def test_a_run_gives_its_summary_its_cells_and_its_curves(cli):
    scripts = [cli.folder / cli.script(LEAKING), cli.script(IDLE, "idle.py")]
    handler = signal.getsignal(signal.SIGINT)
    run = leakmatrix.run(
        scripts, steps=40, set={"SIZE": 50_000}, repeat=2, fail_on="leak", out=cli.folder / "run"
    )
    assert run.summary == json.loads(cli("report", run.folder, "--json").stdout)
    assert [(cell.target, cell.verdict, cell.rule) for cell in run.cells] == [
        ("current", "leak", "steady_growth"),
        ("current", "flat", "level"),
    ]
    assert {key: getattr(run.cells[0], key) for key in run.summary["cells"][0]} == run.summary["cells"][0]
    curves = run.curves()
    assert curves.groupby(["case", "variant", "target", "trial"]).step.max().to_dict() == {
        (case, "default", "current", trial): 40 for case in ("script", "idle") for trial in (1, 2)
    }
    first = curves.query("case == 'script' and trial == 1").set_index("step").malloc_bytes
    assert first[40] - first[0] == pytest.approx(40 * 50_000, rel=0.02)
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_scripts_arguments_and_its_crash(cli):
    script = cli.script("import sys\nprint('noise')\nsys.exit(int(sys.argv[1]))\n" + IDLE)
    run = leakmatrix.run(script, arguments=["7"])
    assert (run.cells[0].status, run.cells[0].verdict) == ("crashed", None)
    assert "status 7" in run.cells[0].reason
    assert (run.folder, run.curves().empty) == ((cli.folder / "results/latest").resolve(), True)


def test_a_run_stays_whole_if_the_working_folder_changes(cli):
    (cli.folder / "elsewhere").mkdir()
    script = cli.script(
        f"import os, time\nos.kill({os.getpid()}, {signal.SIGUSR1:d})\ntime.sleep(0.2)\n{LEAKING}"
    )
    before = signal.signal(signal.SIGUSR1, lambda *_: os.chdir(cli.folder / "elsewhere"))
    try:
        run = leakmatrix.run(case=script, out="run")
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert (run.folder, run.cells[0].verdict) == (cli.folder / "run", "leak")
    assert (os.getcwd(), os.listdir()) == (str(cli.folder / "elsewhere"), [])


def test_packages_on_the_callers_own_path_are_not_the_cases(cli, monkeypatch):
    cli.script("Name: private\nVersion: 1.0\n", "private-1.0.dist-info/METADATA")
    standard = sys.path[: 1 + next(n for n, folder in enumerate(sys.path) if "lib-dynload" in folder)]
    tools = Tools(Cache(), IndexSettings.load(), threading.Event())
    for search_path in ([str(cli.folder), *standard], [*standard, str(cli.folder)]):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "path", search_path + site.getsitepackages())
            packages = inspect_interpreter(Path(sys.executable), tools).packages
        assert ("private" in packages, packages["pandas"]) == (False, pandas.__version__)


def test_loading_writes_nothing(tmp_path):
    folder = shutil.copytree(ROOT / "tests/data/format-1/run", tmp_path / "run")
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    run = leakmatrix.load(str(folder))
    assert [cell.verdict for cell in run.cells] == ["leak", "bounded", "flat"]
    assert run.cells[0].holders[0]["path"] == "__main__.kept"
    small = run.curves().query("role == 'capacity'")
    assert sorted(set(small.capacity)) == run.cells[1].forecast["measured_capacities"]
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before


def test_a_file_is_judged_as_the_command_judges_it(cli):
    path = ROOT / "tests/data/curves/keras_fit@2.0.0.csv"
    run = leakmatrix.judge(path, machine_memory="8GB")
    assert run.summary == json.loads(cli("judge", path, "--machine-memory=8GB", "--json").stdout)
    assert (set(run.curves().case), run.folder) == ({path.stem}, None)
    assert leakmatrix.judge(pandas.read_csv(path)).cells[0].bytes_per_step == run.cells[0].bytes_per_step


GROWING = [100.125 + row for row in range(200)]
SECONDS = pandas.to_timedelta(range(0, 400, 2), unit="s")


@pytest.mark.parametrize(
    ("frame", "options", "unit", "rate"),
    [
        (pandas.DataFrame({"step": range(200), "rss_mb": GROWING}), {}, "step", 1e6),
        (pandas.DataFrame({"step": range(200), "rss_mb": GROWING}).set_index("step"), {}, "step", 1e6),
        (pandas.DataFrame({"rss_mb": GROWING}, pandas.Timestamp("2024-01-02") + SECONDS), {}, "second", 5e5),
        (pandas.DataFrame({"elapsed": SECONDS, "rss_mb": GROWING}), {}, "second", 5e5),
        (pandas.DataFrame({"elapsed_min": SECONDS, "rss_mb": GROWING}), {}, "second", 5e5),
        (
            pandas.DataFrame({"n": range(200), "held": GROWING}),
            {"axis": "n", "column": "held", "unit": "kB"},
            "step",
            1e3,
        ),
    ],
    ids=["columns", "index", "dates", "durations", "durations named in minutes", "options"],
)
def test_a_data_frame(frame, options, unit, rate):
    before = frame.copy()
    (cell,) = leakmatrix.judge(frame, **options).cells
    assert (cell.step_unit, cell.bytes_per_step) == (unit, pytest.approx(rate))
    assert frame.equals(before)


def test_a_runs_curves_are_judged_trial_by_trial():
    run = leakmatrix.load(ROOT / "results/example")
    again = leakmatrix.judge(run.curves())
    for cell, alone in zip(run.cells, again.cells, strict=True):
        fields = "case", "variant", "target", "verdict", "bytes_per_step"
        assert [getattr(alone, name) for name in fields] == [getattr(cell, name) for name in fields]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: leakmatrix.run("absent.py"), "neither a built-in case nor a file"),
        (lambda: leakmatrix.run([]), "No case was given"),
        (lambda: leakmatrix.run("keras_repeated_fit", on=[]), "No target was given"),
        (lambda: leakmatrix.run("keras_repeated_fit", on="tensorflow"), "is not a target"),
        (lambda: leakmatrix.run("keras_repeated_fit", out="/proc/run"), "Cannot make the run's folder"),
        (lambda: leakmatrix.load("."), "is not a run"),
        (lambda: leakmatrix.load(None), "None is not a path"),
        (lambda: leakmatrix.load("a\0"), "null character"),
        (lambda: leakmatrix.judge("absent.csv"), "absent.csv"),
        (lambda: leakmatrix.judge([1, 2, 3]), "Give a file's path or a pandas DataFrame"),
        (lambda: leakmatrix.judge(pandas.DataFrame()), "the data frame: it is empty"),
    ],
)
def test_bad_input_raises_our_error(call, message):
    with pytest.raises(leakmatrix.LeakmatrixError, match=message):
        call()
    assert os.listdir() == []


def test_an_interrupt_ends_the_cases_and_leaves_a_run_that_loads(cli):
    cli.script("import time\nkept = []\nwhile True:\n    kept.append(b'x' * 9000)\n    time.sleep(0.002)")
    # A job that a shell starts in the background inherits an ignored SIGINT.
    code = "import leakmatrix, signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    cli.program = [sys.executable, "-c", code + "leakmatrix.run('script.py', out='run', timeout=60)"]
    process, curve = cli.start(), cli.folder / "run/cells/script--default--current/trial-1.csv"
    wait_until(lambda: curve.exists() and len(curve.read_text().splitlines()) > 40)
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=30)[1].endswith("KeyboardInterrupt\n")
    assert [is_gone(child.pid) for child in children] == [True, True]
    assert [(cell.status, cell.verdict) for cell in leakmatrix.load("run").cells] == [("skipped", "leak")]


def test_the_example_in_the_docs_prints_what_it_shows(cli):
    blocks = re.findall(r"```(python|text)\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
    code, shown = ("".join(text for kind, text in blocks if kind == wanted) for wanted in ("python", "text"))
    assert subprocess.check_output([sys.executable, "-c", code], env=cli.variables, text=True) == shown
