"""From memory columns to bytes."""

from pandas import Series

from leakmatrix.errors import InputError
from leakmatrix.importers.figures import FigureReader, refuse_negative
from leakmatrix.importers.names import BYTES_PER_UNIT, unit_in
from leakmatrix.importers.table import Column, quoted

# No Python process is smaller, so a smaller figure is in some other unit.
LEAST_BYTES = 1e6
PAGE = 4096
UNITS = "B, kB, KiB, MB, MiB, GB or GiB"


def check_unit(unit: str | None) -> None:
    if unit is not None and unit.lower() not in BYTES_PER_UNIT:
        raise InputError(f"{quoted(unit)} is not a unit. Give --unit {UNITS}.")


def read_sizes(
    columns: dict[str, Column],
    reader: FigureReader,
    default_unit: str | None,
    units: dict[str, float],
    notes: list[str],
) -> dict[str, "Series[float]"]:
    written = {target: reader.read(column, units) for target, column in columns.items()}
    could_be_bytes = any(figures.values.max() >= LEAST_BYTES for figures in written.values())
    sizes, assumed = {}, []
    for target, column in columns.items():
        values, scales = written[target].values, written[target].scales
        refuse_negative(column, values)
        scale = unit_in(column.name, units) or units.get((default_unit or "").lower())
        lacks_unit = scales.isna() & values.ne(0)
        if scale is None and lacks_unit.any():
            if scales.notna().any() or not could_be_bytes:
                column.refuse(lacks_unit, f"with no unit. Give --unit {UNITS}.")
            assumed.append(quoted(column.name))
        sizes[target] = values * scales.fillna(scale or 1)
    resident = written.get("resident_bytes")
    if assumed and (resident is None or resident.values.mod(PAGE).any()):
        notes.append(f"Read {' and '.join(assumed)} as bytes; --unit gives another unit.")
    return sizes
