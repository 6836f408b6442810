"""The sessions, through the real nox."""

import json
import re
import sys
import tomllib

import nox.project
import pytest

from support import IDLE, ROOT


@pytest.fixture
def sessions(isolated):
    isolated.program = [sys.executable, "-m", "nox", "--noxfile", str(ROOT / "noxfile.py")]
    isolated.variables["NOX_SCRIPT_MODE"] = "none"
    return isolated


def selected(result):
    return re.findall(r"(?m)^\* (\S+)", result.stdout)


@pytest.mark.parametrize("name", ["tf-2.1", "tf-2.10", "tf-2.2", "tf-2.20"])
def test_a_session_name_selects_only_itself(sessions, name):
    assert selected(sessions("--list", "-s", name)) == [name]


def test_every_line_has_a_session(sessions):
    lines = ["tf-1.15", *(f"tf-2.{minor}" for minor in range(23)), "tf-latest", "tf-nightly"]
    assert set(lines) <= set(selected(sessions("--list", "-t", "tf")))


@pytest.mark.parametrize("flags", [[], ["-x"], ["-j2", "--allow-parallel"]])
def test_all_sessions_go_into_one_run_even_if_one_fails(sessions, index, flags):
    index.add("tensorflow", "2.0.0", source="raise ImportError('broken')")
    index.add("tensorflow", "2.1.0")
    index.add("tensorflow", "2.10.0")
    script, out = sessions.folder / sessions.script(IDLE), sessions.folder / "run"
    result = sessions(*flags, "-s", "tf-2.1", "tf-2.0", "--", script, "--out", out, status=1)
    cells = json.loads((out / "summary.json").read_text())["cells"]
    assert {cell["target"]: cell["status"] for cell in cells} == {"tf-2.0": "env_failed", "tf-2.1": "ok"}
    assert "Session tf-2.1 was successful" in result.stderr
    assert "Session tf-2.0 aborted" in result.stderr
    assert set(re.findall(r"(?m)^(\S+) > ", result.stderr)) == {"nox"}


def test_a_session_plans_every_case_and_variant(sessions, index):
    index.stop()
    sessions("-s", "tf-2.0", "--", "--out", sessions.folder / "run", status=1)
    assert len(json.loads((sessions.folder / "run/summary.json").read_text())["cells"]) == 13


def test_the_noxfile_installs_what_the_package_needs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    (nox_pin,) = [line for line in project["dependency-groups"]["test"] if line.startswith("nox")]
    expected = [nox_pin, *project["project"]["dependencies"]]
    assert nox.project.load_toml(ROOT / "noxfile.py")["dependencies"] == expected
