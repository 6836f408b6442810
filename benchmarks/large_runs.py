"""How a report's time and size grow with its cells."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

from rich.table import Table

from leakmatrix.store.files import content_hash

EXAMPLE = Path(__file__).parents[1] / "results/example"


def grow_run(folder: Path, cells: int, targets: int) -> Path:
    """Copies of the example's four real cells, under other cases' and releases' names."""
    originals, ids = sorted(EXAMPLE.glob("cells/*")), []
    (folder / "locks").mkdir(parents=True)
    for number in range(cells):
        row, column = divmod(number, targets)
        ids.append(f"cell-{number}")
        cell = shutil.copytree(originals[row % 2 * 2 + column % 2], folder / "cells" / ids[-1])
        record = json.loads((cell / "cell.json").read_text())
        environment = record["environment"]
        shutil.copy(EXAMPLE / f"locks/{environment['lock_hash']}.txt", folder / f"locks/{column:x}.txt")
        environment |= {"version": f"2.{column}.0", "lock_hash": f"{column:x}"}
        record |= {"id": ids[-1], "case": f"case_{row // 2}", "target": f"tf-2.{column}"}
        (cell / "cell.json").write_text(json.dumps(record))
    manifest = json.loads((EXAMPLE / "run.json").read_text()) | {"cells": ids}
    (folder / "run.json").write_text(json.dumps(manifest))
    return folder


def lengthen_script(cell: Path, lines: str) -> None:
    """As if it had been measured so."""
    before = (cell / "script.py").read_text()
    (cell / "script.py").write_text(before + lines)
    record = (cell / "cell.json").read_text()
    (cell / "cell.json").write_text(record.replace(content_hash(before), content_hash(before + lines)))


def report_cost(folder: Path) -> Table:
    table = Table("Cells", "Targets", "Seconds", "MB", title="leakmatrix report")
    for cells, targets in [(200, 2), (2000, 2), (200, 100), (2000, 1000)]:
        run = grow_run(folder / f"{cells}-{targets}", cells, targets)
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "leakmatrix", "report", run], check=True, capture_output=True)
        seconds, size = time.perf_counter() - started, (run / "report.html").stat().st_size
        table.add_row(f"{cells:,}", f"{targets:,}", f"{seconds:.1f}", f"{size / 1e6:.1f}")
    return table
