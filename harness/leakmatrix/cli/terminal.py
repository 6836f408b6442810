"""The one way that text gets onto the two output streams."""

import os
import re
from collections.abc import Sequence

import click

VERDICT_STYLES = {
    "leak": "bold red",
    "trickle": "green",
    "flat": "green",
    "bounded": "blue",
    "inconclusive": "yellow",
}


def styled(text: str, style: str = "") -> str:
    """Names and messages come from scripts, and must not steer the terminal."""
    text = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)
    if not style or os.environ.get("NO_COLOR"):
        return text
    words = set(style.split())
    colour = min(words - {"bold", "dim"}, default=None)
    return click.style(text, colour, bold="bold" in words or None, dim="dim" in words or None)


def say(text: str, style: str = "") -> None:
    """Progress, warnings and errors."""
    click.echo(styled(text, style), err=True)


def show(text: str, style: str = "") -> None:
    """Results."""
    click.echo(styled(text, style))


def show_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Its entries are `styled` already. A row may be short."""

    def width(entry: str) -> int:
        return len(click.unstyle(entry))

    table = [headings, *rows]
    widths = [
        max(width(row[column]) for row in table if column < len(row)) for column in range(len(headings))
    ]
    heading, *lines = (
        "   ".join(
            entry + " " * (room - width(entry)) for entry, room in zip(row, widths, strict=False)
        ).rstrip()
        for row in table
    )
    click.echo("\n".join(["", heading, "-" * (sum(widths) + 3 * len(widths) - 3), *lines, ""]))
