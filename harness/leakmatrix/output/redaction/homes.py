"""Finds home folders in text: those that are known, and anyone's by its path."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal

from leakmatrix.output.redaction.names import ESCAPE, any_of, spellings

# Also as Windows, JSON, a repr or a URL writes it.
SLASH = r"(?:\\{0,2}/{1,2}|\\{1,4}|%2F|%5C)"
# With the bytes of a name that is not UTF-8.
LETTER = r"[\w\udc80-\udcff\ufffd]"
PARENT = (
    rf"(?i:(?:/mnt/[a-z]|/var|/export|/usr)?{SLASH}(?:home[s\d]?(?:{SLASH}users)?|(?-i:Users)){SLASH}"
    rf"|(?<![a-z])[a-z](?::|%3A){SLASH}Users{SLASH})"
)
ANYONES = re.compile(
    rf"(?P<parent>{PARENT}|(?<![\w~])~(?=[a-z][\w.-]{{2,32}}/))"
    rf"(?P<user>{LETTER}(?:{LETTER}|[@-]|\.(?=\w))*(?:(?: [A-Z][\w.-]*){{1,2}}(?=[\\/]))?)"
)
# What may touch a path without being part of it: an escape, a flag such as -I, or dots.
GLUE = re.compile(rf"(?:{ESCAPE}|(?<![\w./-])(?:-+[\w-]+|\d+|[./]*)|\.\.\.)\Z")
LOOK_BACK = 200


def _place(match: re.Match[str]) -> Literal["start", "absolute", "relative", "web"]:
    """Whether a path starts there, or else what kind of path it is inside."""
    before = match.string[max(0, match.start() - LOOK_BACK) : match.start()]
    if re.search(r"https?:(?:/[^\s'\"?#=,;]*)?\Z", before):
        return "web"
    if GLUE.search(before) or match[0][0] not in "/\\%":
        return "start"
    return "absolute" if re.search(rf"(?:{ESCAPE}|(?<![\w./-])(?:-+\w+)?)/[\w./-]*\Z", before) else "relative"


def users_of_homes(text: str) -> Iterator[str]:
    """Inside a longer path, what follows /home/ may be no user's name."""
    return (match["user"] for match in ANYONES.finditer(text) if _place(match) == "start")


def pattern_of(homes: Iterable[str]) -> re.Pattern[str]:
    paths = (
        "".join(f"{SLASH}(?:{any_of(spellings(part))})" for part in home.strip("/").split("/"))
        for home in sorted(homes, key=len, reverse=True)
        if home.strip("/")
    )
    return re.compile(rf"(?:{'|'.join(paths)})(?![\w-])", re.IGNORECASE)


def without_homes(text: str, known: re.Pattern[str], *, is_code: bool) -> str:
    def hide_known(match: re.Match[str]) -> str:
        # A home such as /root or /app is an ordinary folder's name too.
        is_distinct = len(re.findall(SLASH, match[0])) > 1
        return "~" if is_distinct or _place(match) == "start" else match[0]

    def hide_anyones(match: re.Match[str]) -> str:
        place = _place(match)
        # A script needs its templates/home/index.html.
        if place == "web" or (place == "relative" and is_code):
            return match[0]
        return "~" if place == "start" else f"{match['parent']}USER"

    return ANYONES.sub(hide_anyones, known.sub(hide_known, text))
