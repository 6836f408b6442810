"""From a file to a recording."""

from pathlib import Path

import pandas

from leakmatrix.errors import InputError
from leakmatrix.recordings.recording import COLUMNS, Choices, Recording
from leakmatrix.runs.records import CURVE_COLUMNS

NO_CHOICES = Choices()


def read_recording(path: Path, choices: Choices = NO_CHOICES) -> Recording:
    try:
        table = pandas.read_csv(path, dtype=float)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}. Give a CSV file of numbers.") from error
    if set(CURVE_COLUMNS) <= set(table):
        return Recording("leakmatrix", table, bool(table["step"].mod(1).any()), [])
    names = {"rss": "resident_bytes", "heap": "heap_bytes", "blocks": "python_blocks"}
    return Recording("table", table.rename(columns=names).reindex(columns=COLUMNS), False, [])
