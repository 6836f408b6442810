"""Stored runs, and the page made from them."""

import json
import shutil

import pytest

from support import LEAKING, ROOT, Page

HOSTILE = "<img src=x onerror=alert(1)> $x$ [bold] \x1b[2J"
CELL = "cells/keras_repeated_fit--default--tf-2.0"


@pytest.fixture
def example(cli):
    """A real run in format 1, which every later version must open."""
    return shutil.copytree(ROOT / "results/example", cli.folder / "example")


def test_the_stored_example_opens_whole(cli, example):
    summary = json.loads(cli("report", example, "--json").stdout)
    cells = [(cell["variant"], cell["version"], cell["verdict"], cell["steps"]) for cell in summary["cells"]]
    assert cells == [
        ("default", "2.0.4", "leak", 200),
        ("default", "2.3.4", "trickle", 200),
        ("train_on_batch", "2.0.4", "flat", 1000),
        ("train_on_batch", "2.3.4", "flat", 1000),
    ]
    assert summary["cells"][0]["bytes_per_step"] == pytest.approx(572_000, rel=0.01)
    assert [(change["variant"], change["direction"]) for change in summary["changes"]] == [
        ("default", "better")
    ]


def test_the_page_has_findings_overlaid_curves_and_environments_in_one_file(cli, example):
    cli("report", example)
    page = Page(example / "report.html")
    assert "It leaks on tf-2.0 (572 kB a step), and has only a negligible trickle on tf-2.3" in page.text
    assert "The train_on_batch variant stops the leak on tf-2.0." in page.text
    assert "tensorflow-cpu==2.3.4" in page.text
    assert [("2.0.4" in text, "2.3.4" in text) for text in page.chart_texts()] == [(True, True)] * 2
    assert not {"script", "iframe", "object"} & {tag for tag, _ in page.tags}
    assert {link[1:] for link in page.values("href") if link.startswith("#")} <= set(page.values("id"))


def test_users_text_stays_text(cli):
    header = f'"""{HOSTILE}"""\n# /// script\n# [tool.leakmatrix]\n# links = ["javascript:alert(1)"]\n# ///\n'
    script = cli.script(f"{header}{LEAKING}raise ValueError(__doc__)", f"{HOSTILE}.py")
    result = cli("run", script, "--on", "current", status=3)
    page = Page(cli.folder / "results/latest/report.html")
    assert page.values("onerror") == []
    assert not any(link.startswith("javascript") for link in page.values("href"))
    assert page.text.count("<img src=x onerror=alert(1)>") > 3
    assert "[bold]" in result.stdout
    assert "\x1b" not in result.stdout + result.stderr


def test_several_runs_are_compared_in_a_new_run(cli, example):
    summary = json.loads(cli("report", example, example, "--out", "both", "--json").stdout)
    assert len({cell["id"] for cell in summary["cells"]}) == 8
    assert "tf-2.0, run 2" in Page(cli.folder / "both/report.html").text


def test_a_half_written_last_sample_is_left_out(cli, example):
    with (example / CELL / "trial-1.csv").open("a") as curve:
        curve.write("216,13.1,12.9,2")
    assert json.loads(cli("report", example, "--json").stdout)["cells"][0]["steps"] == 200


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("run.json", '{"format": 2}', "Upgrade leakmatrix"),
        ("run.json", None, "is not a run"),
        (f"{CELL}/cell.json", "{", "cell.json"),
        (f"{CELL}/trial-1.csv", "step;seconds\n1;2\n", "trial-1.csv"),
        (f"{CELL}/trial-1.csv", None, "trial-1.csv"),
    ],
)
def test_an_unreadable_run_is_named(cli, example, name, content, message):
    (example / name).unlink() if content is None else (example / name).write_text(content)
    assert message in cli("report", example, status=2).stderr
