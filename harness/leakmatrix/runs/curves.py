"""A trial's samples, as a column of numbers for each name. What could not be read is NaN."""

import csv
import io
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

Series = NDArray[np.float64]
Curve = Mapping[str, Series]


def is_empty(curve: Curve) -> bool:
    return len(curve["step"]) == 0


def parse_curve(text: str, columns: Sequence[str]) -> Curve:
    """Raises ValueError. It does without pandas, whose import would cost more than measuring a cell."""
    # A last line with no end was cut by a kill or a full disk.
    rows = csv.DictReader(io.StringIO(text[: text.rfind("\n") + 1]))
    try:
        if missing := [name for name in columns if name not in (rows.fieldnames or columns)]:
            raise ValueError(f"it has no column {missing[0]}")
        numbers = [[float(row[name] or "nan") for name in columns] for row in rows]
    except csv.Error as error:
        raise ValueError(error) from error
    table = np.array(numbers, dtype=np.float64).reshape(-1, len(columns))
    curve = dict(zip(columns, table[~np.isnan(table).all(axis=1)].T, strict=True))
    if not ((curve["step"] >= 0).all() and (np.diff(curve["step"]) > 0).all()):
        raise ValueError("its steps do not rise from row to row")
    return curve
