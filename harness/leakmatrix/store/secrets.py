"""Keeps the secrets in this process's variables out of what is stored."""

import functools
import os
import re

HIDDEN = "REDACTED"
# A shorter one is hidden only where it stands, since it could be any word elsewhere.
SHORTEST_SECRET = 8
# Whatever these name is secret. The likely ones also name ordinary things, such as a mask token.
SURE = r"passw(?:or)?d|passphrase|[_-]pass|\bpwd|(?:api|access|private|secret|auth)[_-]?key"
LIKELY = r"token|secret|credentials?"
SECRET_VARIABLE = re.compile(rf"\w*(?:{SURE}|{LIKELY})|\w+_(?:KEY|PAT|AUTH)", re.IGNORECASE)


@functools.cache
def own_secrets() -> list[str]:
    """The values of this process's variables that are named like secrets, longest first."""
    # The shell's PWD is the working folder, and no password.
    values = {os.environ[name] for name in os.environ.keys() - {"PWD"} if SECRET_VARIABLE.fullmatch(name)}
    return sorted((value for value in values if len(value) >= SHORTEST_SECRET), key=len, reverse=True)


def without_own_secrets(text: str) -> str:
    """For what is about to be stored, since a later command may not have those variables."""
    for secret in own_secrets():
        text = text.replace(secret, HIDDEN)
    return text
