"""The advice for a script that crashed."""

import re
import shlex

import pytest

from support import IDLE, LEAKING


def test_the_advice_for_a_missing_module_works(isolated, index):
    index.add("sample", "1.0")
    index.add("extra", "1.0")
    script = isolated.script(f"{IDLE}    import extra")
    reason = isolated.cell(script, "--on=sample==1.0", status=3)["reason"]
    (advice,) = re.findall(r"--with \w+", reason)
    assert isolated.cell(script, "--on=sample==1.0", *shlex.split(advice))["verdict"] == "flat"


def test_an_existing_environment_is_not_told_to_use_with_alone(cli):
    cases = {
        "import numpy, fitz": r"Install pymupdf there, .* --on python==3\.\d+ --with pymupdf --with numpy\.",
        "from google.cloud import storage": "--with google-cloud-storage",
        "import absent_thing": "if that is its package's name, .* --with absent-thing",
        "import numpy.absent": r"numpy [\d.]+ has no such module",
        "import winreg": "lacks that part of the standard library",
        "import script0_helper.absent": "script0_helper was found, but has no absent",
    }
    cli.script("", "script0_helper.py")
    scripts = [cli.script(f"{line}\n{IDLE}", f"script{number}.py") for number, line in enumerate(cases)]
    for cell, advice in zip(cli.summary(*scripts, status=3)["cells"], cases.values(), strict=True):
        assert re.search(advice, cell["reason"]), cell["reason"]


@pytest.mark.parametrize(
    "crash", ["import absent", "1 / 0", "raise SystemExit(4)", "__import__('os').abort()"]
)
def test_a_crash_is_never_told_to_run_more_steps(cli, crash):
    cell = cli.cell(cli.script(f"{LEAKING}    if step == 3: {crash}"), status=3)
    assert (cell["status"], cell["verdict"]) == ("crashed", "inconclusive")
    assert not re.search("more steps|for longer", cell["reason"])
