"""Stored runs, and the page made from them."""

import json
import shlex

import pytest

from large_runs import grow_run, lengthen_script
from leakmatrix.units import format_estimate
from support import HOSTILE, LEAKING, Page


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
    assert (summary["missing"], summary["caveats"]) == ([], [])


def test_the_page_has_findings_overlaid_curves_and_environments_in_one_file(cli, example):
    cli("report", example)
    page = Page(example / "report.html")
    for text in (
        "It leaks on tf-2.0 (572 kB a step), and has only a negligible trickle on tf-2.3 (400 B a step).",
        "25.3 GB of memory would last about 44,000 steps, or 29 minutes.",
        "Going from 2.0.4 to 2.3.4 stops the leak.",
        "The train_on_batch variant stops the leak on tf-2.0.",
        "model.fit(state, q_values, verbose=0)",
        "USE_FIT = False",
        "python 3.7.12 → 3.8.20",
        "tensorflow-cpu==2.3.4",
    ):
        assert text in page.text
    assert [("2.0.4" in text, "2.3.4" in text) for text in page.chart_texts()] == [(True, True)] * 4
    assert len(set(page.values("color"))) == 2
    assert not {"script", "iframe", "object"} & {tag for tag, _ in page.tags}
    assert {link[1:] for link in page.values("href") if link.startswith("#")} <= set(page.values("id"))


@pytest.mark.parametrize(
    ("size", "interval", "text"),
    [
        (571_449, (571_400, 571_500), "571 kB"),
        (571_449, (400_000, 800_000), "600 kB"),
        (437, (-2000, 3000), "400 B"),
        (437, None, "437 B"),
    ],
)
def test_figures_have_no_more_digits_than_their_interval_supports(size, interval, text):
    assert format_estimate(size, interval) == text


def test_the_command_in_the_page_gives_the_same_cells_again(cli):
    script = cli.script(f"import sys\nassert sys.argv[1:] == ['a b']\n{LEAKING}", "it's.py")
    first = cli("run", script, "--on=current", "--set=SIZE=9000", "--steps=150", "--json", "--", "a b")
    text = Page(cli.folder / "results/latest/report.html").text
    _, command, *words = shlex.split(text.split("To reproduce it ")[1].split("The script.")[0])
    for cells in (json.loads(result.stdout)["cells"] for result in (first, cli(command, "--json", *words))):
        assert [(cell["case"], cell["status"], cell["steps"]) for cell in cells] == [("it's", "ok", 150)]
        assert cells[0]["bytes_per_step"] == pytest.approx(9000, rel=0.05)


def test_a_kill_is_marked_on_the_curve(cli):
    source = "import time\nkept = []\nwhile True:\n    kept.append(b'x' * 10**6)\n    time.sleep(0.002)"
    cli("run", cli.script(source), "--on=current", "--memory-limit=200MiB")
    texts = Page(cli.folder / "results/latest/report.html").chart_texts()
    assert ["out of memory" in text for text in texts] == [True, True]


def test_users_text_does_not_steer_the_terminal(cli):
    script = cli.script(f"{LEAKING}raise ValueError({HOSTILE!r})", f"{HOSTILE}.py")
    result = cli("run", script, "--on", "current", status=3)
    assert "[bold]" in result.stdout
    assert "\x1b" not in result.stdout + result.stderr


def test_like_runs_are_compared_without_a_caveat(cli, example):
    summary = json.loads(cli("report", example, example, "--out", "both", "--json").stdout)
    assert (len({cell["id"] for cell in summary["cells"]}), summary["caveats"]) == (8, [])
    text = Page(cli.folder / "both/report.html").text
    assert "tf-2.0, run 2" in text
    assert "keras_repeated_fit --on tf-2.0 --on tf-2.3 --variant" in text


def test_a_comparison_says_where_its_runs_are_unlike(cli):
    cli("run", cli.script(LEAKING), "--on=current", "--out=a")
    cli.variables["MALLOC_ARENA_MAX"] = "1"
    scripts = cli.script(LEAKING.replace("20_000", "40_000")), cli.script(LEAKING, "other.py")
    cli("run", *scripts, "--on=current", "--trickle-per-step=1KiB", "--steps=100", "--out=b")
    for path in (cli.folder / "b").glob("cells/*/cell.json"):
        record = json.loads(path.read_text())
        record["trials"][0]["host"]["cpu"] = "Another processor"
        record["environment"]["packages"]["numpy"] = "1.0"
        path.write_text(json.dumps(record))
    result = cli("report", "a", "b", "--out=both", "--json")
    caveats, page = json.loads(result.stdout)["caveats"], Page(cli.folder / "both/report.html")
    subjects = ["different scripts", "Another processor", "MALLOC_ARENA_MAX=1", "step limits"]
    subjects += ["different packages", "measured other [default]", "different trickle lines"]
    assert [subject in caveat for subject, caveat in zip(subjects, caveats, strict=True)] == [True] * 7
    assert "Would any such loop grow like this? Not checked." in page.text
    assert all(caveat in page.text and caveat in result.stderr for caveat in caveats)


@pytest.mark.parametrize("targets", [1, 20, 100])
@pytest.mark.slow
def test_200_cells_take_under_5_mb(cli, targets):
    run = grow_run(cli.folder / "large", cells=200, targets=targets)
    assert len(json.loads(cli("report", run, "--json").stdout)["cells"]) == 200
    assert (run / "report.html").stat().st_size < 5e6


@pytest.mark.slow
def test_200_long_scripts_and_logs_take_under_5_mb(cli):
    run = grow_run(cli.folder / "large", cells=200, targets=1)
    for number, cell in enumerate(run.glob("cells/*")):
        lengthen_script(cell, f"text = '<{number}>'\n" * 1000)
        (cell / "trial-1.log").write_text("<frame> & 'more'\n" * 5000)
        (cell / "cell.json").write_text((cell / "cell.json").read_text().replace('"ok"', '"timeout"'))
    cli("report", run)
    assert (run / "report.html").stat().st_size < 5e6
    assert "This is an excerpt." in Page(run / "report.html").text
