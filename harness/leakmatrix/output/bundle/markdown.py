"""Text as GitHub's Markdown, in which it stays text and notifies nobody."""

import re
from collections.abc import Iterable, Sequence

from leakmatrix.output.html.templating import readable

# An underscore inside a word marks nothing.
MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[-+=#]|(?<=\s)#(?=#*$)")
ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
# A backslash does not stop GitHub from linking these to a person or an issue. A zero-width space does.
REFERENCE = re.compile(r"(@|#|\bGH-)(?=\w)")


def _one_line(raw: str) -> str:
    return re.sub(r"\s+", " ", readable(raw))


def text(raw: str) -> str:
    escaped = MARKUP.sub(r"\\\g<0>", _one_line(raw)).translate(ENTITIES)
    return re.sub(r"^( ?\d+)([.)] )", r"\1\\\2", REFERENCE.sub(r"\1&#8203;", escaped))


def _ticks(raw: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", raw))])


def code(raw: str) -> str:
    line = _one_line(raw).strip()
    ticks, pad = _ticks(line, 1), " " * ("`" in line)
    return f"{ticks}{pad}{line}{pad}{ticks}" if line else ""


def marked(raw: str) -> str:
    """Backticks in it mark code."""
    # Two spans that touched would read as one with a longer fence.
    parts = raw.strip().replace("``", "` `").split("`")
    return "".join(code(part) if index % 2 else text(part) for index, part in enumerate(parts))


def block(raw: str, language: str = "") -> str:
    content = readable(raw).replace("\r\n", "\n").replace("\r", "\n").strip("\n")
    return f"{_ticks(content, 3)}{language}\n{content}\n{_ticks(content, 3)}"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [map(text, headings), ["---"] * len(headings), *(map(text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def bullets(items: Iterable[str]) -> str:
    """Of what is Markdown already."""
    return "\n".join(f"- {item}" for item in items)
