"""The two output streams, and the one way that text gets onto them."""

import re

from rich.console import Console
from rich.text import Text

VERDICT_STYLES = {
    "leak": "bold red",
    "trickle": "green",
    "flat": "green",
    "bounded": "blue",
    "inconclusive": "yellow",
}

stdout = Console(highlight=False, markup=False, emoji=False)
stderr = Console(highlight=False, markup=False, emoji=False, stderr=True)


def plain(text: str, style: str = "") -> Text:
    """Names and messages come from scripts, and must not steer the terminal."""
    return Text(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text), style)


def say(text: str, style: str = "", console: Console = stderr) -> None:
    # Unwrapped, so that a path can be copied in one piece.
    console.print(plain(text, style), soft_wrap=True)
