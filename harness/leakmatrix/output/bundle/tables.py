"""The raw curves, and the table that says whose each one is."""

import csv
import io
import math
from collections.abc import Iterable, Sequence

from leakmatrix.analysis.cells import JudgedCell
from leakmatrix.output.grid import outcome
from leakmatrix.output.html.templating import readable
from leakmatrix.store.curves import Curve

# A spreadsheet runs a field that begins with one of these.
FORMULA_SIGNS = ("=", "+", "-", "@")


def _as_csv(rows: Iterable[Iterable[object]], *, is_quoted: bool = False) -> str:
    text = io.StringIO()
    csv.writer(
        text, lineterminator="\n", quoting=csv.QUOTE_ALL if is_quoted else csv.QUOTE_MINIMAL
    ).writerows(rows)
    return text.getvalue()


def _curve(curve: Curve) -> str:
    samples = zip(*(column.tolist() for column in curve.columns.values()), strict=True)
    return _as_csv(
        [list(curve.columns), *(["" if math.isnan(n) else f"{n:.15g}" for n in row] for row in samples)]
    )


def _inert(text: str) -> str:
    line = " ".join(readable(text).split())
    return f"'{line}" if line.startswith(FORMULA_SIGNS) else line


def write_curves(cells: Sequence[JudgedCell]) -> dict[str, str]:
    files = {}
    index = [["file", "case", "variant", "target", "version", "role", "capacity", "status", "cell_result"]]
    for cell in cells:
        record = cell.stored.record
        for trial, curve in zip(record.trials, cell.stored.curves, strict=True):
            if not curve.is_empty:
                name = f"curves/{record.id}--trial-{trial.number}.csv"
                files[name] = _curve(curve)
                names = [record.case, record.variant, record.target, record.version or ""]
                index.append(
                    [
                        name,
                        *map(_inert, names),
                        trial.role,
                        str(trial.capacity or ""),
                        trial.status,
                        outcome(cell),
                    ]
                )
    return files | {"trials.csv": _as_csv(index, is_quoted=True)}
