"""Content hashes, and writes that never leave half a file."""

import hashlib
import secrets
from pathlib import Path


def content_hash(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="backslashreplace")).hexdigest()[:16]


def _beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}")


def write_atomically(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _beside(path)
    try:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from error


def link_atomically(link: Path, sibling: Path) -> None:
    draft = _beside(link)
    draft.symlink_to(sibling.name)
    try:
        draft.replace(link)
    finally:
        draft.unlink(missing_ok=True)
