"""Keeps the secrets in this process's variables out of what is stored."""

import functools
import os
import re

HIDDEN = "REDACTED"
# A shorter one is hidden only where it stands, since it could be any word elsewhere.
SHORTEST_SECRET = 8
# Whatever these name is secret. The likely ones also name ordinary things: a mask token, a file
# of credentials, or the working folder.
SURE = r"passw(?:or)?d|passphrase|[_-]pass|(?:api|access|account|private|secret|auth)[_-]?key"
LIKELY = r"token|secret|credentials?|(?:\b|_)pwd|webhook(?:[_-]?url)?"
SECRET_VARIABLE = re.compile(rf"\w*(?:{SURE}|{LIKELY})|\w+_(?:KEY|PAT|AUTH)", re.IGNORECASE)
# A key in Base64 may begin with a slash too.
PATH = re.compile(r"(?!(?=.*[A-Z])(?=.*\d)[A-Za-z0-9+/=]{32,}\Z)(?:~|\.{1,2})?/.*", re.DOTALL)


def is_secret_variable(name: str, value: str) -> bool:
    is_path = name == "PWD" or (PATH.fullmatch(value) and not re.search(SURE, name, re.IGNORECASE))
    return bool(SECRET_VARIABLE.fullmatch(name)) and not is_path


@functools.cache
def own_secrets() -> list[str]:
    """The values of this process's variables that are named like secrets, longest first."""
    values = {value for name, value in os.environ.items() if is_secret_variable(name, value)}
    return sorted((value for value in values if len(value) >= SHORTEST_SECRET), key=len, reverse=True)


def without_own_secrets(text: str) -> str:
    """For what is about to be stored, since a later command may not have those variables."""
    for secret in own_secrets():
        text = text.replace(secret, HIDDEN)
    return text
