"""Turns the values that a program passes into what flags would have given."""

import ast
import os
from collections.abc import Iterable, Mapping
from datetime import date

from leakmatrix.errors import InputError


def plain(value: object, *, is_list: bool = False) -> object:
    if not is_list:
        value = _scalar(value)
        return int(value) if isinstance(value, float) and value.is_integer() else value
    if isinstance(value, Mapping):
        return tuple(f"{name}={_literal(name, item)}" for name, item in value.items())
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return tuple(map(plain, value))
    return (plain(value),)


def as_words(arguments: object) -> tuple[str, ...]:
    if isinstance(arguments, str) or not isinstance(arguments, Iterable):
        raise InputError('Give arguments as a list, such as ["--epochs", "3"].')
    return tuple(str(_scalar(word)) for word in arguments)


def as_path(value: object) -> str:
    if not isinstance(path := _scalar(value), str):
        raise InputError(f"{value!r} is not a path.")
    return path


def _scalar(value: object) -> object:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str) and "\0" in value:
        raise InputError(f"{value!r} has a null character. Remove it.")
    if isinstance(value, date):
        return str(value)
    # NumPy's numbers and arrays.
    return value.tolist() if hasattr(value, "tolist") else value


def _literal(name: object, value: object) -> str:
    text = repr(_scalar(value))
    try:
        ast.literal_eval(text)
    except (ValueError, SyntaxError) as error:
        raise InputError(
            f"{name} cannot be set to {text}. Give a number, a string, or a list or dict of them."
        ) from error
    return text
