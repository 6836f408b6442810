"""A built environment with its Python and CUDA libraries, as an archive that unpacks at a fixed place.

An image then holds the very files that the local backend runs, and needs no network to be built.
"""

import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path

from leakmatrix.errors import Interrupted, SetupError, describe_os_error
from leakmatrix.execution.docker import archives
from leakmatrix.units import MIB

PREFIX = Path("/opt/leakmatrix")
VENV, PYTHON, CUDA = (PREFIX / name for name in ("venv", "python", "cuda"))


def relocated(folder: Path, stop: threading.Event) -> Iterator[bytes]:
    pending = bytearray()
    try:
        for piece in _entries(folder):
            pending += piece
            if len(pending) >= MIB:
                if stop.is_set():
                    raise Interrupted
                yield bytes(pending)
                pending.clear()
    except OSError as error:
        # Raised inside an upload, it would pass for a failure of the connection.
        raise SetupError(describe_os_error(error)) from error
    yield bytes(pending) + archives.END


def _entries(folder: Path) -> Iterator[bytes]:
    moves = {folder / "venv": VENV, (folder / "venv/bin/python").resolve().parents[1]: PYTHON}
    if (folder / "cuda").exists():
        moves[(folder / "cuda").resolve()] = CUDA
    for root, destination in moves.items():
        yield archives.folder_entry(destination)
        for parent, folders, files in os.walk(root):
            for path in (Path(parent, name) for name in sorted(folders + files)):
                yield from _entry(path, destination / path.relative_to(root), moves)


def _entry(path: Path, name: Path, moves: dict[Path, Path]) -> Iterator[bytes]:
    if path.is_symlink():
        link = path.readlink()
        yield archives.link_entry(name, _moved(path.resolve(), moves) if link.is_absolute() else link)
    elif path.is_dir():
        yield archives.folder_entry(name)
    elif name == VENV / "pyvenv.cfg":
        settings = re.sub(rb"(?m)^home *=.*", b"home = " + bytes(PYTHON / "bin"), path.read_bytes())
        yield archives.data_entry(name, settings, 0o644)
    elif (
        name.parent == VENV / "bin" and path.stat().st_size < MIB and b"\0" not in (text := path.read_bytes())
    ):
        # Console scripts name their interpreter.
        yield archives.data_entry(name, text.replace(bytes(path.parent), bytes(name.parent)), 0o755)
    else:
        yield from archives.file_entry(name, path)


def _moved(path: Path, moves: dict[Path, Path]) -> Path:
    return next((new / path.relative_to(old) for old, new in moves.items() if path.is_relative_to(old)), path)
