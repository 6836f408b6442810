"""How much installing a lock can download."""

import tomllib
from collections.abc import Sequence
from pathlib import Path

from leakmatrix.environments.tools import ToolFailed, Tools


def download_size(lock: Path, options: Sequence[str], tools: Tools) -> int | None:
    """None unless the index gives every size. uv's cache may hold some of the files already."""
    try:
        listing = tools.uv("pip", "compile", lock, "--no-deps", "--format=pylock.toml", *options)
    except ToolFailed:
        return None
    total = 0
    for package in tomllib.loads(listing).get("packages", []):
        files = package.get("wheels") or [package.get("sdist", {})]
        if not (size := max(file.get("size", 0) for file in files)):
            return None
        total += size
    return total
