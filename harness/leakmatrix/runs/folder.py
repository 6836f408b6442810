"""A run's folder: where each file lies, and how it is written and read."""

import contextlib
import itertools
import json
import shutil
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from pydantic import BaseModel, ValidationError

from leakmatrix.errors import InputError, describe_os_error
from leakmatrix.files import link_atomically, write_atomically
from leakmatrix.runs.records import CURVE_COLUMNS, FORMAT, GPU_COLUMNS, Cell, Manifest, Run, StoredCell

if TYPE_CHECKING:
    from leakmatrix.runs.curves import Curve

RESULTS = Path("results")
OUR_NAMES = ("run.json", "summary.json", "report.html", "cells", "locks")

Record = TypeVar("Record", bound=BaseModel)


class RunFolder:
    def __init__(self, path: Path, *, is_latest: bool = False) -> None:
        self.path = path
        self.manifest = path / "run.json"
        self.summary = path / "summary.json"
        self.report = path / "report.html"
        self._is_latest = is_latest

    @classmethod
    @contextlib.contextmanager
    def claim(cls, out: Path | None, resumes: Callable[[Manifest], bool] | None = None) -> Iterator[Self]:
        """A folder for a new run. Nothing is overwritten, and a folder left empty is removed again."""
        try:
            is_new = out is None or not out.exists()
            path = out or _new_dated_folder()
            taken = [name for name in OUR_NAMES if (path / name).exists()]
            if taken and not (resumes and "run.json" in taken and resumes(cls(path).load_manifest())):
                raise InputError(f"{path} already holds {taken[0]}. Give --out another folder, or remove it.")
            (path / "cells").mkdir(parents=True, exist_ok=bool(taken))
        except OSError as error:
            raise InputError(f"Cannot make the run's folder: {describe_os_error(error)}") from error
        try:
            yield cls(path, is_latest=out is None)
        except OSError as error:
            raise OSError(error.errno, error.strerror, error.filename or str(path)) from error
        finally:
            with contextlib.suppress(OSError):
                (path / "cells").rmdir()
                if is_new:
                    path.rmdir()

    def cell(self, cell_id: str) -> Path:
        return self.path / "cells" / cell_id

    def curve(self, cell_id: str, trial: int) -> Path:
        return self.cell(cell_id) / f"trial-{trial}.csv"

    def log(self, cell_id: str, trial: int) -> Path:
        return self.cell(cell_id) / f"trial-{trial}.log"

    def script(self, cell_id: str) -> Path:
        return self.cell(cell_id) / "script.py"

    def lock(self, lock_hash: str) -> Path:
        return self.path / "locks" / f"{lock_hash}.txt"

    def save_manifest(self, manifest: Manifest) -> None:
        write_atomically(self.manifest, manifest.model_dump_json(indent=1))
        if self._is_latest:
            # Some file systems have no links, and the run is whole without one.
            with contextlib.suppress(OSError):
                link_atomically(self.path.with_name("latest"), self.path)

    def save_cell(self, cell: Cell) -> None:
        write_atomically(self.cell(cell.id) / "cell.json", cell.model_dump_json(indent=1))

    def add_cell(self, source: "RunFolder", stored: StoredCell, record: Cell) -> None:
        """Copies a cell of another folder, under a record that may rename it."""
        shutil.copytree(source.cell(stored.record.id), self.cell(record.id), dirs_exist_ok=True)
        self.save_cell(record)
        if record.environment and stored.lock is not None:
            write_atomically(self.lock(record.environment.lock_hash), stored.lock)

    def load(self) -> Run:
        manifest = self.load_manifest()
        return Run(manifest, [self.load_cell(cell_id) for cell_id in manifest.cells])

    def load_manifest(self) -> Manifest:
        if not self.manifest.is_file():
            raise InputError(f"{self.path} is not a run: it has no run.json. Try results/latest.")
        _refuse_newer_format(self.manifest)
        return _load_record(Manifest, self.manifest)

    def load_cell(self, cell_id: str) -> StoredCell:
        cell = _load_record(Cell, self.cell(cell_id) / "cell.json")
        return StoredCell(
            record=cell,
            source=_read(self.script(cell_id)),
            lock=_read(self.lock(cell.environment.lock_hash)) if cell.environment else None,
            curves=[_load_curve(self.curve(cell_id, trial.number), bool(trial.gpu)) for trial in cell.trials],
            logs=[_read(self.log(cell_id, trial.number)) for trial in cell.trials],
        )


def _new_dated_folder() -> Path:
    RESULTS.mkdir(exist_ok=True)
    stamp = f"{datetime.now():%Y-%m-%d_%H%M%S}"
    attempts = itertools.count(2)
    path = RESULTS / stamp
    while True:
        try:
            path.mkdir()
            return path
        except FileExistsError:
            path = RESULTS / f"{stamp}-{next(attempts)}"


def _damaged(path: Path, why: object) -> InputError:
    return InputError(f"Cannot read {path}: {why}. Restore it from a copy, or measure again.")


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise _damaged(path, error.strerror) from error


def _refuse_newer_format(manifest: Path) -> None:
    # Checked first, because a newer format need not fit today's records.
    with contextlib.suppress(ValueError, KeyError, TypeError):
        if (stored := json.loads(_read(manifest))["format"]) > FORMAT:
            raise InputError(
                f"{manifest.parent} is in format {stored}, and this leakmatrix reads up to {FORMAT}. "
                "Upgrade leakmatrix."
            )


def _load_record(model: type[Record], path: Path) -> Record:
    try:
        return model.model_validate_json(_read(path))
    except ValidationError as error:
        first = error.errors()[0]
        raise _damaged(path, " ".join([*map(str, first["loc"]), first["msg"]])) from error


def _load_curve(path: Path, had_gpu: bool) -> "Curve":
    # Imported here because numpy is not needed until the cases have ended.
    from leakmatrix.runs.curves import parse_curve

    try:
        return parse_curve(_read(path), [*CURVE_COLUMNS, *(GPU_COLUMNS if had_gpu else ())])
    except ValueError as error:
        raise _damaged(path, error) from error
