"""The user's files that a container gets: the script, its sibling modules and `--include` paths.

Each keeps its absolute path, so that the script finds it just as it would outside.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from leakmatrix.backends.docker import archives
from leakmatrix.cases.siblings import sibling_modules, walk
from leakmatrix.errors import InputError
from leakmatrix.units import MIB, format_limit

MOST_BYTES = 256 * MIB
MOST_ENTRIES = 20_000
# A container mounts its own over these.
HIDDEN = (Path("/dev"), Path("/proc"), Path("/sys"))


def pack_workspace(script: Path, includes: Sequence[Path]) -> bytes:
    try:
        paths = _within_limits(_wanted(script, includes))
        # Open to all, because the container's user is not ours and scripts write beside themselves.
        folders = {parent for path in paths for parent in path.parents} | set(filter(Path.is_dir, paths))
        pieces = [archives.folder_entry(folder, 0o777) for folder in sorted(folders - {Path("/")})]
        for path in filter(Path.is_file, paths):
            pieces += archives.file_entry(path, path, writable=True)
    except OSError as error:
        raise InputError(
            f"Cannot copy {error.filename} into the container: {error.strerror}. Check that path."
        ) from error
    return b"".join([*pieces, archives.END])


def _wanted(script: Path, includes: Sequence[Path]) -> Iterator[Path]:
    yield Path.cwd()
    yield script
    yield from sibling_modules(script)
    for include in includes:
        yield from walk(Path(os.path.abspath(include)))


def _within_limits(paths: Iterable[Path]) -> list[Path]:
    """Stops at the first path too many, so that a huge folder is refused without being listed."""
    taken: set[Path] = set()
    total = 0
    for path in paths:
        if path in taken:
            continue
        if any(map(path.is_relative_to, HIDDEN)):
            raise InputError(
                f"A container cannot see {path}. Work in another folder, or use --backend local."
            )
        taken.add(path)
        total += path.stat().st_size if path.is_file() else 0
        if total > MOST_BYTES or len(taken) > MOST_ENTRIES:
            limit = format_limit(MOST_BYTES) if total > MOST_BYTES else f"{MOST_ENTRIES:,} files"
            raise InputError(
                f"With {path}, what must be copied into the container passes {limit}. "
                "Include less, or use --backend local, where nothing is copied."
            )
    return sorted(taken)
