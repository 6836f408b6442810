"""Turning notebooks into scripts."""

import json

import pytest

from leakmatrix.cases.notebook import convert_notebook
from leakmatrix.errors import InputError


def notebook(*sources, **metadata):
    cells = [{"cell_type": "markdown", "source": "# Title"}]
    cells += [{"cell_type": "code", "source": source} for source in sources]
    return json.dumps({"cells": cells, "metadata": metadata}, indent=1, ensure_ascii=False)


def convert(content):
    return convert_notebook(content if isinstance(content, bytes) else content.encode(), "a.ipynb", 1000)


@pytest.mark.parametrize(
    ("sources", "left_out"),
    [
        (["%time x = 3"], []),
        (["%%capture\nx = 3"], []),
        (["x = (7\n% 4)"], []),
        (["x = len('''\n%a''')"], []),
        (["  x = 1\n  x += 2"], []),
        (["x = 3\nlen?", "from __future__ import annotations"], []),
        (["x = 3", "%%bash\nx=4"], ["%%bash"]),
        (["x = 3\nif x:\n    !rm \\\n  a b"], ["!rm \\"]),
        (["files = !ls\npip install a\nx = 3"], ["files = !ls", "pip install a"]),
    ],
)
def test_ipythons_syntax_becomes_python(sources, left_out):
    converted, names = convert(notebook(*sources)), {}
    exec(converted.source, names)
    assert (names["x"], converted.left_out) == (3, left_out)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_notebook_reads_the_same_however_it_was_saved(encoding):
    saved = notebook("x = 'é'\r\ny = 2").replace("\n", "\r\n").encode(encoding)
    assert convert(saved) == convert(notebook("x = 'é'\ny = 2"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (notebook("x = 1")[:-9], "not valid JSON"),
        ("[1, 2]", "not a notebook"),
        (notebook(), "no code cells"),
        (notebook("x <- 1", kernelspec={"language": "R"}), "notebook in R"),
        (notebook("x = 1", "y = 1\nfor x in"), "cell 3, has a syntax error on its line 2"),
        (notebook("#" * 1001), "of code"),
    ],
)
def test_a_bad_notebook_is_refused_with_its_cause(content, message):
    with pytest.raises(InputError, match=message):
        convert(content)
