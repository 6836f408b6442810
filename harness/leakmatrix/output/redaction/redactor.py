"""Replaces home folders, names and credentials in text and in code."""

import contextlib
import itertools
import re
from collections.abc import Callable, Collection, Iterable
from functools import cache, cached_property

from leakmatrix.cases.script import builtin_cases
from leakmatrix.output.redaction import homes, names
from leakmatrix.output.redaction.credentials import find_secrets, without_secrets
from leakmatrix.output.redaction.literals import text_spans
from leakmatrix.store.records import PrivateNames
from leakmatrix.store.secrets import HIDDEN, SHORTEST_SECRET, own_secrets

# TensorFlow logs this when it finds no driver.
LOGGED_HOST = re.compile(r"(?:\bhostname: |for host: |on this host \()(\w[\w.-]*\w)")
# They point at nobody, and are ordinary words in scripts.
COMMON_NAMES = """
127.0.0.1 admin app container cpu cuda data debian default dev docker fedora gpu guest home host jovyan
linux local localhost main master model nobody node none public python root runner server shared test train
ubuntu user users worker"""
COMMON = frozenset(COMMON_NAMES.split())
SHORTEST_NAME = 3
MOST_LEARNT = 500


@cache
def _public_lines() -> set[str]:
    return {
        line for path in builtin_cases().values() for line in path.read_text(encoding="utf-8").split("\n")
    }


class Redactor:
    """What `learn` finds in one place is hidden in every other, so all learning comes first."""

    def __init__(self, known: Iterable[PrivateNames], secrets: Iterable[str], kept: Collection[str]) -> None:
        self._kept = COMMON | set(map(str.lower, kept))
        self._names: dict[str, str] = {}
        self._homes, self._secrets = {"/root"}, {*own_secrets(), *secrets}
        for found in known:
            self._homes.update(found.get("homes", []))
            self._add(found.get("users", []), found.get("hosts", []))
        self.text: Callable[[str], str] = cache(self._text)
        self.code: Callable[[str], str] = cache(self._code)

    def _add(self, users: Iterable[str], hosts: Collection[str]) -> None:
        short = [host.partition(".")[0] for host in hosts if not host[0:1].isdigit()]
        for name, stand_in in {
            **dict.fromkeys([*hosts, *short], "HOST"),
            **dict.fromkeys(users, "USER"),
        }.items():
            if (
                len(name) >= SHORTEST_NAME
                and name.lower() not in self._kept
                and len(self._names) < MOST_LEARNT
            ):
                self._names = dict.fromkeys(map(str.lower, names.spellings(name)), stand_in) | self._names

    def learn(self, text: str, *, is_code: bool = False) -> None:
        self._add(homes.users_of_homes(text), LOGGED_HOST.findall(text))
        # A secret without a digit may be a mere word, which it would be wrong to hide everywhere.
        found = (
            secret
            for secret in find_secrets(text, is_code=is_code)
            if len(secret) >= SHORTEST_SECRET and not secret.isalpha() and "\n" not in secret
        )
        self._secrets.update(itertools.islice(found, max(0, MOST_LEARNT - len(self._secrets))))

    @cached_property
    def _patterns(self) -> tuple[re.Pattern[str], re.Pattern[str], re.Pattern[str]]:
        secrets = re.compile(names.any_of(self._secrets))
        return secrets, homes.pattern_of(self._homes), names.pattern_of(self._names)

    def _text(self, text: str, *, is_code: bool = False) -> str:
        secrets, known_homes, known_names = self._patterns
        text = secrets.sub(HIDDEN, without_secrets(text, is_code=False))
        text = homes.without_homes(text, known_homes, is_code=is_code)
        return known_names.sub(lambda match: self._names.get(match[0].lower(), "USER"), text)

    def _code(self, source: str) -> str:
        """Only strings and comments change, and lines keep their numbers. Built-in cases are public."""
        original, source = source, without_secrets(source, is_code=True)
        if self._text(source) == original:
            return original
        pieces, done = [], 0
        for span in text_spans(source):
            pieces += [source[done : span.start], self._literal(source[span.start : span.stop])]
            done = span.stop
        hidden = "".join([*pieces, source[done:]])
        with contextlib.suppress(ValueError):
            lines = zip(original.split("\n"), hidden.split("\n"), strict=True)
            hidden = "\n".join(old if old != new and old in _public_lines() else new for old, new in lines)
        return hidden

    def _literal(self, text: str) -> str:
        # Before Python 3.12, an f-string is one token, expressions and all.
        is_formatted = re.match("(?i)r?fr?['\"]", text)
        parts = re.split(r"(\{[^{}]*\})", text) if is_formatted else [text]
        return "".join(
            part if index % 2 else self._text(part, is_code=True) for index, part in enumerate(parts)
        )

    def names_in(self, text: str) -> list[str]:
        """Those that are left in a script, as its variables."""
        private = "\n".join(line for line in text.split("\n") if line not in _public_lines())
        return sorted(set(self._patterns[2].findall(private)))
