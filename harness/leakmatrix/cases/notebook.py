"""Turns a Jupyter notebook into the script that running all its cells amounts to."""

import ast
import json
import re
import warnings

from msgspec import Struct

from leakmatrix.errors import InputError
from leakmatrix.units import format_limit

# Opens each cell in the script.
CELL_MARK = "# %% Cell "
# Cell magics whose body is ordinary Python.
TRANSPARENT = {"capture", "memit", "prun", "time", "timeit"}
IPYTHON_LINE = re.compile(r"(\s*)([%!?].*|[\w.]+\?{1,2}|[\w, ]+=\s*[%!].*|(?:pip|cd|ls|pwd|conda)\b.*)")
TIMED = re.compile(r"%(?:time|timeit|memit|prun)\s+(?!-)(.+)")
SET_VARIABLE = re.compile(r"%(?:set_)?env\s+(\w+)\s*[= ]\s*(.*)")
CHANGE_FOLDER = re.compile(r"%?cd\s+['\"]?(.+?)['\"]?")
HARMLESS = re.compile(r"[%?](matplotlib|load_ext|reload_ext|autoreload|config)\b|\?|[\w.]+\?")
FUTURE = re.compile(r"from __future__ import ([\w, ]+)")
MOST_MAGICS_IN_A_CELL = 200


class Converted(Struct):
    source: str = ""
    # IPython commands that may have mattered to the code.
    left_out: list[str] = []


def convert_notebook(content: bytes, name: str, most_code: int) -> Converted:
    cells = _code_cells(content, name)
    if sum(len(text) for _, text in cells) > most_code:
        raise InputError(f"{name} has over {format_limit(most_code)} of code. Move its data to another file.")
    converted, lines, futures = Converted(), [], []
    for number, text in cells:
        lines.append(f"{CELL_MARK}{number}")
        for line in _as_python(text, f"{name}, cell {number},", converted.left_out):
            # Any cell may have these, but a script only at its top.
            future = FUTURE.match(line)
            futures += [future[1]] if future else []
            lines.append(f"# {line}" if future else line)
    if not lines:
        raise InputError(f"{name} has no code cells. Give a notebook that has some.")
    converted.source = "\n".join([*(f"from __future__ import {names}" for names in futures), *lines, ""])
    return converted


def _code_cells(content: bytes, name: str) -> list[tuple[int, str]]:
    try:
        notebook = json.loads(content)
        metadata = notebook.get("metadata", {})
        kernel = metadata.get("kernelspec", {}).get("language") or metadata.get("language_info", {}).get(
            "name"
        )
        if "python" not in (kernel or "python").lower():
            raise InputError(f"{name} is a notebook in {kernel}. Give one in Python.")
        cells = notebook["cells"] if "cells" in notebook else notebook["worksheets"][0]["cells"]
        texts = [
            (number, "".join(cell["source"] if "source" in cell else cell["input"]))
            for number, cell in enumerate(cells, 1)
            if cell["cell_type"] == "code"
        ]
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON ({error}). Save it again from Jupyter.") from error
    except (LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{name} is JSON, but not a notebook. Save it again from Jupyter.") from error
    return [(number, text) for number, text in texts if text.strip()]


def _as_python(text: str, place: str, left_out: list[str]) -> list[str]:
    lines = re.split(r"\r\n?|\n", text.strip("\r\n"))
    # IPython forgives a cell that is indented as a whole.
    margin = lines[0].removesuffix(lines[0].lstrip())
    lines = [line.removeprefix(margin) for line in lines]
    if lines[0].startswith("%%"):
        if next(iter(lines[0][2:].split()), "") not in TRANSPARENT:
            left_out.append(lines[0])
            return [f"# {line}" for line in lines]
        lines[0] = f"# {lines[0]}"
    # Only lines that Python refuses are IPython's: a line of a string or of a sum can begin with % too.
    for _ in range(MOST_MAGICS_IN_A_CELL):
        try:
            with warnings.catch_warnings(action="ignore"):
                ast.parse("\n".join(lines))
            break
        except SyntaxError as error:
            index = min(error.lineno or 1, len(lines)) - 1
            if not IPYTHON_LINE.fullmatch(lines[index].rstrip()):
                raise InputError(
                    f"{place} has a syntax error on its line {index + 1}: {error.msg}. Correct it."
                ) from error
            _replace_command(lines, index, left_out)
    return lines


def _replace_command(lines: list[str], index: int, left_out: list[str]) -> None:
    command = lines[index].strip()
    indent = lines[index].removesuffix(lines[index].lstrip())
    if timed := TIMED.fullmatch(command):
        python = timed[1]
    elif variable := SET_VARIABLE.fullmatch(command):
        python = f"__import__('os').environ[{variable[1]!r}] = {variable[2]!r}"
    elif folder := CHANGE_FOLDER.fullmatch(command):
        python = f"__import__('os').chdir(__import__('os').path.expanduser({folder[1]!r}))"
    else:
        # Unindented, a comment is enough, and leaves the cell's imports at the top of the script.
        python = f"{'pass  ' if indent else ''}# {command}"
        left_out += [] if HARMLESS.match(command) else [command]
        for following in range(index + 1, len(lines)):
            if not lines[following - 1].endswith("\\"):
                break
            lines[following] = f"# {lines[following]}"
    lines[index] = indent + python
