"""Which changes on disk keep a history from reusing its cells."""

import pytest

from leakmatrix.execution.variants import load_cases, plan_variants
from leakmatrix.investigate.history.data_files import DataFiles
from leakmatrix.spec import RunSpec
from support import IDLE


@pytest.mark.parametrize(
    ("line", "options", "changed", "counts"),
    [
        ("", {}, "job/deep/old.csv", True),
        ("open('../far/old.csv')", {}, "far/old.csv", True),
        ("glob('*.csv')", {}, "job/new.csv", True),
        ("listdir('deep')", {}, "job/deep/new.csv", True),
        ("open(f'../far/o{name}')", {}, "far/old.csv", True),
        ("import helper", {}, "far/old.csv", True),
        ("os.environ['DATA']", {}, "far/new.csv", True),
        ("", {"arguments": ["--input=../far"]}, "far/old.csv", True),
        ("", {"include": "../far"}, "far/old.csv", True),
        ("PATH = ''", {"set": "PATH=../far"}, "far/old.csv", True),
        ("'/', '', '/proc/uptime', '\\0', '\\ud800/a*'", {}, "far/old.csv", False),
        ("", {}, "job/new.csv", False),
        ("", {}, "job/helper.py", False),
        ("", {}, "job/run/run.json", False),
    ],
)
def test_a_change(tmp_path, monkeypatch, line, options, changed, counts):
    files = dict.fromkeys(["job/deep/old.csv", "far/old.csv", "job/run/run.json"], "1")
    for name, text in (files | {"job/helper.py": "F = '../far'", "job/script.py": f"{line}\n{IDLE}"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path / "job")
    monkeypatch.setenv("DATA", str(tmp_path / "far"))
    spec = RunSpec.parse({"cases": "script.py", **options})
    (variant,) = plan_variants(load_cases(spec), spec)
    before = DataFiles(variant, spec, tmp_path / "record", tmp_path / "cache")
    before.remember()
    (tmp_path / changed).write_text("22")
    after = DataFiles(variant, spec, tmp_path / "record", tmp_path / "cache")
    assert (after.version != before.version, after.changed) == (counts, [str(tmp_path / changed)] * counts)
