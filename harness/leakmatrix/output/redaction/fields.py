"""Changes every string of a record, so that a field which is added later cannot be forgotten."""

import itertools
import re
from collections.abc import Callable, Collection
from functools import cache
from typing import Any, Literal, TypeVar, cast, get_args, get_origin

from msgspec import Struct
from msgspec.structs import fields, replace

from leakmatrix.store.secrets import HIDDEN, is_secret_variable

Record = TypeVar("Record")

# In these, a name or an option tells whether the value that follows is a secret.
TABLES = ("overrides", "environ", "variables")
COMMAND_LINES = ("arguments", "command")
# It must stay a version, even beside a host called dev1.
VERSION = re.compile(r"\d+(\.\d+){1,2}((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?")


def _literals(hint: object) -> set[object]:
    parts = get_args(hint)
    return set(parts) if get_origin(hint) is Literal else set().union(*map(_literals, parts))


@cache
def _choices(kind: type[Struct]) -> dict[str, set[object]]:
    """For each field, the words of ours that its type allows."""
    return {field.name: _literals(field.type) for field in fields(kind)}


def _command_line(words: list[str], change: Callable[[str], str]) -> list[str]:
    return [
        HIDDEN if change(f"{before} {word}").endswith(f" {HIDDEN}") else change(word)
        for before, word in itertools.pairwise(["", *words])
    ]


def _setting(name: str, value: str, change: Callable[[str], str]) -> str:
    _, _, changed = change(f"{name}={value}").partition("=")
    return HIDDEN if is_secret_variable(name, value.strip("'\"")) else changed


def with_changed_text(record: Record, change: Callable[[str], str]) -> Record:
    def visit(value: Any, field: str, ours: Collection[object]) -> Any:
        match value:
            case str():
                return value if value in ours or VERSION.fullmatch(value) else change(value)
            case Struct():
                choices = _choices(type(value)).items()
                return replace(
                    value, **{name: visit(getattr(value, name), name, own) for name, own in choices}
                )
            case dict() if field in TABLES:
                return {change(name): _setting(name, text, change) for name, text in value.items()}
            case dict():
                return dict(visit(list(value.items()), "", ours))
            case list() if field in COMMAND_LINES:
                return _command_line(value, change)
            case list() | tuple() | set() | frozenset():
                return type(value)(visit(item, "", ours) for item in value)
        return value

    return cast(Record, visit(record, "", ()))
