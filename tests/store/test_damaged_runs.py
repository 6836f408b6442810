"""A damaged run renders what it has, and names what it lacks."""

import json
import os
import random
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from leakmatrix.errors import InputError
from leakmatrix.output.bundle.bundle import make_bundle
from leakmatrix.output.publish import publish
from leakmatrix.store.folder import RunFolder
from leakmatrix.store.reading import read_run
from support import Page

CELL = "cells/keras_repeated_fit--default--tf-2.0"
OTHERS = ["trickle", "flat", "flat"]


@pytest.mark.parametrize(
    ("name", "content", "verdicts"),
    [
        ("run.json", None, ["leak", *OTHERS]),
        ("run.json", '{"format": 1, "cel', ["leak", *OTHERS]),
        (f"{CELL}/cell.json", "{", OTHERS),
        (f"{CELL}/cell.json", None, OTHERS),
        (f"{CELL}/trial-1.csv", "step;seconds\n1;2\n", [None, *OTHERS]),
        (f"{CELL}/trial-1.csv", "", [None, *OTHERS]),
        (f"{CELL}/trial-1.csv", None, [None, *OTHERS]),
        (f"{CELL}/script.py", None, ["leak", *OTHERS]),
        (f"{CELL}/script.py", "import numpy\n", ["leak", *OTHERS]),
        (f"{CELL}/trial-1.log", None, ["leak", *OTHERS]),
        ("private-names.json", '{"users": ["al', ["leak", *OTHERS]),
        (f"{CELL}/modules.json", '{"../outside.py": ""}', ["leak", *OTHERS]),
        ("private-names.json", "[]", ["leak", *OTHERS]),
        ("locks/65e30d4ebfa90116.txt", None, ["leak", *OTHERS]),
    ],
)
def test_what_is_missing_is_named(cli, example, name, content, verdicts):
    (example / name).unlink() if content is None else (example / name).write_text(content)
    result = cli("report", example, "--json")
    summary = json.loads(result.stdout)
    assert [cell["verdict"] for cell in summary["cells"]] == verdicts
    assert all(
        name in text for text in (*summary["missing"], result.stderr, Page(example / "report.html").text)
    )
    assert summary["missing"]


def test_a_half_written_last_sample_is_left_out(cli, example):
    with (example / CELL / "trial-1.csv").open("a") as curve:
        curve.write("216,13.1,12.9,2")
    assert json.loads(cli("report", example, "--json").stdout)["cells"][0]["steps"] == 200


def test_a_curve_that_lost_whole_lines_makes_no_change(cli, example):
    curve = example / "cells/keras_repeated_fit--default--tf-2.3/trial-1.csv"
    curve.write_text("".join(curve.read_text().splitlines(keepends=True)[:30]))
    summary = json.loads(cli("report", example, "--json").stdout)
    assert ("has only 29 of" in summary["missing"][0], summary["changes"]) == (True, [])


def test_files_that_an_editor_saved_again_are_whole(cli, example):
    before = cli("report", example, "--json").stdout
    for path in filter(Path.is_file, example.rglob("*")):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert cli("report", example, "--json").stdout == before


def test_the_report_from_before_the_damage_is_kept(cli, example):
    cli("report", example)
    whole = (example / "report.html").read_text()
    shutil.rmtree(example / CELL)
    cli("report", example)
    cli("report", example)
    assert (
        (example / "report-before-damage.html").read_text() == whole != (example / "report.html").read_text()
    )


@pytest.mark.parametrize("command", ["report", "issue"])
def test_a_newer_format_and_a_folder_that_is_no_run_are_refused(cli, example, command):
    (example / "run.json").write_text('{"format": 2}')
    assert "format 2, and this leakmatrix reads up to 1. Upgrade" in cli(command, example, status=2).stderr
    assert not (example / "report.html").exists()
    assert "is not a run" in cli(command, example / "locks", status=2).stderr


def damage(path, chance):
    content = path.read_bytes()
    first = chance.randrange(len(content) + 1)
    last = chance.choice([first + 1, first + 300, len(content)])
    path.write_bytes(
        content[:first] + chance.choice([b"", b"\0" * 40, b"\xff", b"9", b"-", b"\n"]) + content[last:]
    )


def judged(folder):
    return {
        cell.stored.record.id: cell.judgement and replace(cell.judgement, evidence=None)
        for cell in publish(folder).cells
    }


@pytest.mark.parametrize("seed", range(12))
def test_random_damage_leaves_the_other_cells_as_they_were(example, seed):
    chance, folder = random.Random(seed), RunFolder(example)
    spared = chance.choice(sorted(example.glob("cells/*")))
    before = judged(folder)
    files = [path for path in sorted(example.glob("cells/*/*")) if path.parent != spared]
    for path in chance.sample(files, 6):
        damage(path, chance)
    assert judged(folder)[spared.name] == before[spared.name]
    assert "issue.md" in make_bundle(read_run(folder), None, None, None, (), lambda _: None).files


def test_a_run_with_no_readable_cell_is_an_error(example):
    shutil.rmtree(example / "cells")
    with pytest.raises(InputError, match="No cell"):
        publish(RunFolder(example))


def test_an_issue_and_a_copy_name_damaged_private_names(cli, example):
    (example / "private-names.json").write_text("")
    assert "private-names.json is damaged" in cli("report", example, "--out=copy").stderr
    assert "private-names.json is damaged" in cli("issue", "copy").stderr


def test_a_read_only_run_is_copied_and_filed_elsewhere(cli, example):
    (example / CELL / "trial-1.log").chmod(0)
    for path in (example, *example.rglob("*")):
        path.chmod(path.stat().st_mode & 0o555)
    if os.getuid() == 0:
        # Without the capabilities by which root ignores permissions.
        cli.program = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", *cli.program]
    assert "--out" in cli("report", example, status=2).stderr
    summary = json.loads(cli("report", example, "--out=copy", "--json").stdout)
    assert [cell["verdict"] for cell in summary["cells"]] == ["leak", *OTHERS]
    assert ["trial-1.log" in text for text in summary["missing"]] == [True]
    cli("issue", example, "--out=bundle")


def test_a_command_that_fails_leaves_no_folder(cli, example):
    before = sorted(cli.folder.iterdir())
    cli("report", example, "absent", status=2)
    cli("report", "absent", "--out=new/copy", status=2)
    # The folder's name is as long as a name can be, so the zip's is too long.
    assert "too long" in cli("issue", example, f"--out=new/{'x' * 255}", status=2).stderr
    assert sorted(cli.folder.iterdir()) == before
