"""An option is declared once, and everything else follows from that."""

import re
from datetime import date
from pathlib import Path
from typing import Annotated

import click
import numpy
import pytest

from leakmatrix.cli.flags import flags_of
from leakmatrix.errors import InputError
from leakmatrix.spec import HistorySpec, JudgeSpec, Kept, Option, RunSpec, Spec, declarations
from leakmatrix.store.files import from_json, to_json
from support import ROOT

# Those of the release of format 1, which must keep working.
SHARED = "--trickle-per-step --trickle-per-cpu-hour --fail-on --json"
MEASURING = f"""{SHARED} --with --python --as-of --variant --set --loop --step --by-time --steps --repeat
    --jobs --backend --scheduler --worker-wait --base-image --include --network --gpu --gpu-device
    --memory-limit --timeout --capacity --budget --explain --out"""
RELEASED = {
    RunSpec: f"{MEASURING} --on",
    HistorySpec: f"{MEASURING} --package --range --every --pre --yanked --fresh --disk",
    JudgeSpec: f"{SHARED} --axis --column --unit --decimal --machine-memory",
}


def from_words(spec, words):
    return spec.parse(click.Command("test", params=flags_of(spec)).make_context("test", words).params)


@pytest.mark.parametrize("spec", RELEASED)
def test_released_flags_remain_and_every_flag_is_in_the_docs(spec):
    flags = {entry.flag for entry in declarations(spec).values()}
    assert set(RELEASED[spec].split()) <= flags
    pages = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    assert flags - set(re.findall("--[a-z-]+", pages)) == set()


def test_one_new_field_gives_a_flag_a_keyword_a_hash_a_command_and_a_message():
    class Wider(RunSpec, frozen=True, kw_only=True):
        warm_up: Annotated[int, Option("N", "Steps to leave out.")] = 0

    spec = from_words(Wider, ["--warm-up", "5"])
    assert (spec.warm_up, spec) == (5, Wider.parse({"warm_up": 5}))
    assert spec.kept(Kept.IN_HASH)[:2] == spec.kept(Kept.IN_COMMAND)[:2] == ["--warm-up", "5"]
    assert from_json(Wider, to_json(spec)).warm_up == 5


def test_a_stored_command_asks_for_the_same_again(monkeypatch):
    monkeypatch.delenv("LEAKMATRIX_BACKEND", raising=False)
    words = ["--set", "A=1", "--set", "B=2", "--with", "numpy", "--by-time", "--timeout", "2.5"]
    spec = from_words(RunSpec, [*words, "--jobs=2", "--out=here"])
    assert spec.kept(Kept.IN_COMMAND) == words
    assert spec.kept(Kept.IN_HASH) == words[-3:]


def test_keywords_take_python_values():
    given = {"on": "tf-2.0", "with": ["a"], "set": {"N": 1, "S": "1"}, "as_of": date(2020, 1, 2)}
    spec = RunSpec.parse(given | {"out": Path("a/b"), "memory_limit": 2**30, "steps": None})
    assert (list(spec.on), list(spec.with_), list(spec.set)) == (["tf-2.0"], ["a"], ["N=1", "S='1'"])
    assert (spec.as_of, spec.out, spec.memory_bytes, spec.steps) == ("2020-01-02", "a/b", 2**30, None)


def test_keywords_take_what_a_notebook_has_at_hand():
    constants = {"N": numpy.int64(3), "RATE": 1.0, "DATA": Path("x")}
    given = {"cases": iter([Path("a.py")]), "arguments": ["--epochs", 3, 1.0], "set": constants}
    spec = RunSpec.parse(given | {"steps": numpy.int64(50), "memory_limit": 2e9, "timeout": 5.0})
    assert (list(spec.cases), list(spec.arguments)) == (["a.py"], ["--epochs", "3", "1.0"])
    assert list(spec.set) == ["N=3", "RATE=1.0", "DATA='x'"]
    assert (spec.steps, spec.memory_bytes, spec.timeout) == (50, 2_000_000_000, 5)


def test_a_variable_sets_the_backend_unless_the_user_does(monkeypatch):
    monkeypatch.setenv("LEAKMATRIX_BACKEND", "docker")
    assert (from_words(Spec, []).backend, from_words(Spec, ["--backend=auto"]).backend) == ("docker", "auto")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"loop": 1, "by_time": True}, "only one"),
        ({"step": "keras.Model.fit"}, "MODULE:QUALNAME"),
        ({"repeats": 5}, "no option repeats. Did you mean repeat?"),
        ({"steps": 0}, "--steps: .*>= 1"),
        ({"steps": "many"}, "--steps: Expected `int"),
        ({"backend": "podman"}, "--backend: .*podman"),
        ({"on": [3]}, "--on: Expected `str`"),
        ({"timeout": float("nan")}, "above 0"),
        ({"budget": 0}, "no room"),
        ({"trickle_per_step": "little"}, "is not a size"),
        ({"memory_limit": "9" * 400}, "is not a size"),
        ({"set": {"LIMIT": float("inf")}}, "LIMIT cannot be set to inf"),
        ({"arguments": "--epochs 3"}, "as a list"),
        ({"out": "a\0b"}, "null character"),
    ],
)
def test_a_bad_option_is_named(given, message):
    with pytest.raises(InputError, match=message):
        RunSpec.parse(given)
