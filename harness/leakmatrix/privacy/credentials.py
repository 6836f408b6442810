"""Finds passwords and tokens, by their shape or by what they are called."""

import functools
import os
import re
from collections.abc import Iterator

HIDDEN = "REDACTED"
# A shorter one is hidden only where it stands, since it could be any word elsewhere.
SHORTEST_SECRET = 8
NAME = r"(?:token|secret|passw(?:or)?d|passphrase|(?:api|access|private|secret|auth)[_-]?key|credentials?)"
SECRET_VARIABLE = re.compile(rf"(?:\w*{NAME}|\w+_(?:KEY|PASS|PAT|AUTH))", re.IGNORECASE)
# Group 1 of each is the secret.
ANYWHERE = (
    r"://([^/\s'\"]{1,500})@",
    r"(?i)[?&](?:key|sig|auth|[\w-]{0,30}(?:signature|token|secret|password|key))=([^&\s'\"]+)",
    r"(?i)\b(?:bearer|authorization['\"]?[:=] ?['\"]?(?:basic|token)) +([\w.~+/=-]{12,})",
    r"(?<![\w-])(gh[pousr]_\w{20,}|github_pat_\w{20,}|glpat-[\w-]{16,}|hf_[A-Za-z0-9]{20,}|sk-[\w-]{20,}"
    r"|pypi-[\w-]{20,}|xox[a-z]-[\w-]{10,}|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----((?:[\w+/=\s:,]|\\n|-(?!-))+)",
    # A tokenizer's `pad_token="<pad>"` is no secret.
    rf"(?i){NAME}(?:['\"]\]?)?(?:: str)? ?[:=] ?[bru]?['\"](?![<\[])([^'\"\\\n]{{4,500}})['\"]",
    rf"(?i)--[\w-]{{0,30}}{NAME}[= ](?![<\[{{-])([^\s'\"\\]{{4,500}})",
)
# In code, what follows the sign would be an expression.
OUTSIDE_CODE = (rf"(?i){NAME} ?[:=] ?(?![<\[{{'\"])([^\s'\",;&()\\]{{6,500}})(?![^\s'\",;&)])",)


@functools.cache
def _patterns(is_code: bool) -> list[re.Pattern[str]]:
    return [re.compile(pattern) for pattern in ANYWHERE + (() if is_code else OUTSIDE_CODE)]


def find_secrets(text: str, *, is_code: bool) -> Iterator[str]:
    for pattern in _patterns(is_code):
        for secret in pattern.findall(text):
            yield secret.rpartition(":")[2] if pattern.pattern.startswith("://") else secret


def without_secrets(text: str, *, is_code: bool) -> str:
    def hide(match: re.Match[str]) -> str:
        before, after = text[match.start() : match.start(1)], text[match.end(1) : match.end()]
        # Lines keep their numbers.
        return before + HIDDEN + "\n" * match[1].count("\n") + after

    for pattern in _patterns(is_code):
        text = pattern.sub(hide, text)
    return text


@functools.cache
def own_secrets() -> list[str]:
    """The values of this process's variables that are named like secrets, longest first."""
    values = {value for name, value in os.environ.items() if SECRET_VARIABLE.fullmatch(name)}
    return sorted((value for value in values if len(value) >= SHORTEST_SECRET), key=len, reverse=True)


def without_own_secrets(text: str) -> str:
    """For what is about to be stored, since a later command may not have those variables."""
    for secret in own_secrets():
        text = text.replace(secret, HIDDEN)
    return text
