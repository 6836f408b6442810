"""Finds a user's or a host's name in text, in any letter case."""

import re
from collections.abc import Collection, Iterable
from urllib.parse import quote

# These end in a letter or a digit, and yet a word may start right after them: \n, \x00, %20 and a colour.
ESCAPE = r"\\[0abfnrtv]|\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|%[0-9a-fA-F]{2}|\[[0-9;]{0,20}[mK]"
# A name's edge is anything but a letter or a digit, so that alice_runs counts.
START = r"(?<![^\W_])|(?<=\\[0abfnrtv])|(?<=\\x[0-9a-f]{2})|(?<=%[0-9A-Fa-f]{2})|(?<=[\[\d]m)"
END = r"(?![^\W_])"
# So do alice2, AliceRuns and -ualice...
HUMP = r"(?<=[a-z])(?=[A-Z])"
LOOSE_START = rf"{START}|(?<=\d)|{HUMP}|(?<=(?<![\w-])-[A-Za-z])"
LOOSE_END = rf"(?![^\W\d_])|{HUMP}"
# ...unless the name could be part of sha256, or of a hash.
EASILY_MISTAKEN = re.compile(r".{1,3}|[0-9a-f]+", re.IGNORECASE)


def any_of(words: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(words, key=len, reverse=True))) or "(?!)"


def spellings(name: str) -> set[str]:
    """As it is, in a repr of text or of bytes, and in a URL."""
    raw = name.encode(errors="surrogateescape")
    return {name, ascii(name)[1:-1], repr(raw)[2:-1], quote(raw)}


def pattern_of(names: Collection[str]) -> re.Pattern[str]:
    distinct = [name for name in names if not EASILY_MISTAKEN.fullmatch(name)]
    return re.compile(
        rf"(?:{START})(?i:{any_of(names)}){END}|(?:{LOOSE_START})(?i:{any_of(distinct)})(?:{LOOSE_END})"
    )
