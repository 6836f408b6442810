"""Writes a bundle as a folder and a zip, and never over anything."""

import itertools
import os
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

from leakmatrix.errors import InputError
from leakmatrix.store.files import leaving_no_empty_folder


def zip_of(folder: Path) -> Path:
    """Beside it, unless that would be outside the working folder."""
    if Path.cwd().is_relative_to(folder.resolve()):
        return folder / "issue.zip"
    return folder.resolve().with_name(f"{folder.resolve().name}.zip")


def free_folder(run: Path, case: str) -> Path:
    stem = "issue-" + re.sub(r"[^\w.]+", "-", case)[-60:].strip("-.")
    folders = (run / (f"{stem}-{number}" if number > 1 else stem) for number in itertools.count(1))
    return next(folder for folder in folders if not (folder.exists() or zip_of(folder).exists()))


def save_bundle(files: Mapping[str, bytes], folder: Path) -> None:
    paths = [*(folder / name for name in files), zip_of(folder)]
    if taken := [path for path in paths if path.exists() or path.is_symlink()]:
        raise InputError(f"{taken[0]} exists already. Give --out another folder, or remove it.")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    with leaving_no_empty_folder(*(path.parent for path in paths)):
        try:
            for name, content in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
            with zipfile.ZipFile(zip_of(folder), "x", zipfile.ZIP_DEFLATED) as archive:
                for name in sorted(files):
                    archive.write(folder / name, name)
        except BaseException:
            # Half a bundle would stand in the way of the next attempt.
            for path in filter(os.path.isfile, paths):
                path.unlink()
            raise
