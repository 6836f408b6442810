"""What the release of format 1 said and stored. It wrote `data/format-1`, which is never written again."""

import csv
import json
import shutil

import pytest

from generated_curves import judge_generated
from support import ROOT

DATA = ROOT / "tests/data"


def recorded(*, generated):
    with (DATA / "format-1/verdicts.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["curve"].isdigit() == generated]
    return {
        row["curve"]: (row["verdict"], row["kinds"].split(), about(row["bytes_per_step"])) for row in rows
    }


def about(rate):
    return pytest.approx(float(rate), abs=0.01) if rate else None


def test_real_curves_keep_their_verdicts(cli):
    expected = recorded(generated=False)
    output = cli("judge", *(DATA / "curves" / name for name in expected), "--json").stdout
    found = [(cell["verdict"], cell["kinds"], cell["bytes_per_step"]) for cell in json.loads(output)["cells"]]
    assert dict(zip(expected, found, strict=True)) == expected


def test_generated_curves_keep_their_verdicts():
    expected = recorded(generated=True)
    judged = {seed: judge_generated(int(seed)).judgement for seed in expected}
    assert {seed: (found.verdict, found.kinds, found.rate) for seed, found in judged.items()} == expected


def narrowed(found, like):
    """Without the keys that were added since, and without sentences, which may be reworded."""
    if isinstance(like, dict):
        return {
            key: bool(found[key]) if key in ("reason", "finding") else narrowed(found[key], value)
            for key, value in like.items()
        }
    if isinstance(like, list):
        return [narrowed(*pair) for pair in zip(found, like, strict=True)]
    return found


@pytest.mark.parametrize("name", ["run", "history"])
def test_a_stored_run_opens_whole(cli, name):
    folder = shutil.copytree(DATA / "format-1" / name, cli.folder / name)
    released = json.loads((folder / "summary.json").read_text())
    summary = json.loads(cli("report", folder, "--json").stdout)
    assert narrowed(summary, released) == narrowed(released, released)
    assert summary["missing"] == []
    cli("issue", folder)
    (bundle,) = folder.glob("issue-*/")
    assert {"issue.md", "repro.py", "requirements.txt"} <= {path.name for path in bundle.iterdir()}
