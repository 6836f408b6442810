"""Content hashes, records as JSON, and writes that never leave half a file."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

Record = TypeVar("Record")


def content_hash(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="backslashreplace")).hexdigest()[:16]


def to_json(record: object, indent: int | None = None) -> str:
    # Not msgspec's own encoder, which refuses the lone surrogates of a name that is not UTF-8.
    return json.dumps(msgspec.to_builtins(record, enc_hook=os.fspath), indent=indent)


def from_json(kind: type[Record], text: str | bytes) -> Record:
    """Raises ValueError where the text is no such record."""
    return msgspec.convert(json.loads(text), kind, strict=False, dec_hook=lambda kind, value: kind(value))


def _beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.urandom(4).hex()}")


def write_atomically(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _beside(path)
    try:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from error


@contextlib.contextmanager
def leaving_no_empty_folder(*folders: Path) -> Iterator[None]:
    """Those of these and their parents that are made meanwhile are removed again, if they stay empty."""
    new = {
        path
        for folder in map(Path.absolute, folders)
        for path in (folder, *folder.parents)
        if not path.exists()
    }
    try:
        yield
    finally:
        for path in sorted(new, reverse=True):
            with contextlib.suppress(OSError):
                path.rmdir()


def link_atomically(link: Path, sibling: Path) -> None:
    draft = _beside(link)
    draft.symlink_to(sibling.name)
    try:
        draft.replace(link)
    finally:
        draft.unlink(missing_ok=True)
