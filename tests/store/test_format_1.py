"""What the release of format 1 stored. It wrote `data/format-1`, which is never written again."""

import json
import shutil

import pytest

from support import ROOT

DATA = ROOT / "tests/data/format-1"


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
    folder = shutil.copytree(DATA / name, cli.folder / name)
    released = json.loads((folder / "summary.json").read_text())
    summary = json.loads(cli("report", folder, "--json").stdout)
    # The release's figure spoke only for the heap. That for the whole process tree can be larger.
    for new, old in zip(summary["cells"], released["cells"], strict=True):
        assert (new["smallest_rate"] or 0) >= (old.pop("smallest_rate") or 0)
    assert narrowed(summary, released) == narrowed(released, released)
    assert summary["missing"] == []
    cli("issue", folder)
    (bundle,) = folder.glob("issue-*/")
    assert {"issue.md", "repro.py", "requirements.txt"} <= {path.name for path in bundle.iterdir()}
