"""Output that nobody reads, and names that are not UTF-8."""

import json
import os
import shutil
import subprocess

import pytest

from support import LEAKING

CURVE = "example/cells/keras_repeated_fit--default--tf-2.0/trial-1.csv"
ODD = os.fsdecode(b"caf\xe9")


def without_a_reader(cli, arguments, redirection=""):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        return subprocess.run(
            ["sh", "-c", f'exec "$@" {redirection}', "sh", *cli.program, *arguments.split()],
            cwd=cli.folder,
            env=cli.variables,
            stdout=pipe,
            stderr=subprocess.PIPE,
            text=True,
        )


@pytest.mark.parametrize("redirection", ["", "2>&1", ">&-", "<&- >&- 2>&-", "2>/dev/full"])
def test_a_run_that_nobody_reads_still_writes_its_report(cli, redirection):
    done = without_a_reader(cli, f"run {cli.script(LEAKING)} --out=run --json", redirection)
    assert done.returncode == 0, done.stderr
    assert json.loads((cli.folder / "run/summary.json").read_text())["cells"][0]["verdict"] == "leak"
    assert (cli.folder / "run/report.html").exists()


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("list", 0),
        ("--help", 0),
        ("--version", 0),
        ("report example", 0),
        ("issue example", 0),
        (f"judge {CURVE} --json", 0),
        (f"judge {CURVE} --fail-on=leak", 1),
        ("run absent.py", 2),
        ("run --absent", 2),
    ],
)
def test_each_command_keeps_its_status(cli, example, arguments, status):
    assert without_a_reader(cli, arguments, "2>&1").returncode == status


def test_results_that_a_full_disk_loses_are_an_error(cli, example):
    done = without_a_reader(cli, "report example --json", ">/dev/full")
    assert (done.returncode, done.stderr.count("\n"), "The disk is full" in done.stderr) == (2, 1, True)


def test_a_terminal_that_cannot_show_a_name(cli):
    cli.variables["PYTHONIOENCODING"] = "iso8859-1"
    assert r"\u8a13" in cli("run", cli.script(LEAKING, "訓.py")).stdout


def test_names_that_are_not_utf_8(cli):
    cli.script("SIZE = 1", f"{ODD}/helper.py")
    script = cli.script(f"import helper\nNAME = ''\n{LEAKING}", f"{ODD}/{ODD}.py")
    cli("run", script, f"--out={ODD}/run", f"--set=NAME={ODD}", "--", ODD)
    assert json.loads(cli("report", f"{ODD}/run", f"--out={ODD}/copy", "--json").stdout)["missing"] == []
    cli("issue", f"{ODD}/copy", f"--out={ODD}/{ODD}", f"--case={ODD}", f"--keep={ODD}")
    (curve,) = (cli.folder / ODD / ODD).glob("curves/*")
    assert ": leak" in cli("judge", shutil.copy(curve, cli.folder / f"{ODD}.csv")).stdout
    assert "neither a built-in case nor a file" in cli("run", f"{ODD}.py", status=2).stderr
