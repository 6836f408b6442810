"""From a file or a data frame to a recording."""

from pathlib import Path
from typing import Any

from msgspec.structs import replace
from pandas import DataFrame, Series, concat

from leakmatrix.errors import InputError
from leakmatrix.importers.columns import Axes, choose_axes, choose_measures, refuse_several_sources
from leakmatrix.importers.figures import FigureReader, check_decimal, refuse_negative
from leakmatrix.importers.mprof import is_mprof, read_mprof
from leakmatrix.importers.names import BYTES_PER_UNIT, words_of
from leakmatrix.importers.order import in_order
from leakmatrix.importers.recording import COLUMNS, COUNTS, SIZES, Format, Recording
from leakmatrix.importers.sizes import check_unit, read_sizes
from leakmatrix.importers.table import Column, Table, quoted, read_table
from leakmatrix.importers.text import read_text
from leakmatrix.importers.times import holds_dates_or_clocks, read_seconds
from leakmatrix.probe import sample
from leakmatrix.spec import JudgeSpec
from leakmatrix.units import MIB

# In its plain and in its CSV log.
PSRECORD_NAMES = (
    {"elapsed_time", "cpu_%", "real_mb", "virtual_mb"},
    {"elapsed_time", "nproc", "cpu", "mem_real", "mem_virtual"},
)
TRIAL_NAMES = sample.FORMAT_1_COLUMNS.intersection(sample.HOST_COLUMNS)
PSRECORD_UNITS = BYTES_PER_UNIT | {"mb": MIB, "mem": MIB}
# Differences between two readings.
MAY_BE_NEGATIVE = ("collected_bytes", "trimmed_bytes")


def read_recording(source: Path | DataFrame, spec: JudgeSpec) -> Recording:
    name = source if isinstance(source, Path) else "the data frame"
    try:
        check_decimal(spec.decimal)
        check_unit(spec.unit)
        if isinstance(source, Path):
            return _read(read_text(source), spec)
        return _read(_as_text(source), replace(spec, decimal=spec.decimal or "."))
    except InputError as error:
        raise InputError(f"Cannot read {name}: {error}") from error
    except MemoryError as error:
        raise InputError(f"Cannot read {name}: it does not fit in memory. Keep fewer rows.") from error


def _as_text(frame: DataFrame) -> str:
    """So that a data frame's columns are chosen and read just as a file's are."""
    if frame.empty:
        raise InputError("it is empty. Check that the recording ran.")
    if any(frame.index.names) or frame.index.dtype.kind in "mM":
        frame = frame.reset_index(names=None if any(frame.index.names) else "time", allow_duplicates=True)
    return concat([_with_unit(column) for _, column in frame.items()], axis=1).to_csv(index=False)


def _with_unit(column: "Series[Any]") -> "Series[Any]":
    """A duration's own unit must win over any in the column's name."""
    if column.dtype.kind != "m":
        return column
    seconds: Series[float] = column.dt.total_seconds()
    return seconds.map("{:f}s".format, na_action="ignore")


def _read(text: str, spec: JudgeSpec) -> Recording:
    notes: list[str] = []
    if is_mprof(text):
        rows = read_mprof(text, notes)
        return _finished("mprof", rows.assign(step=rows["seconds"]), True, notes)
    table = read_table(text, notes)
    table = table.without_footer(choose_axes(table, spec.axis, []).main, notes)
    table.refuse_shifted_rows()
    named = {"_".join(words_of(column.name)): column for column in table.columns}
    if named.keys() >= TRIAL_NAMES and spec.axis is None and spec.column is None:
        return _read_trial(named, FigureReader(table, spec.decimal), notes)
    is_psrecord = any(named.keys() >= names for names in PSRECORD_NAMES)
    return _read_columns(table, is_psrecord, spec, notes)


def _read_columns(table: Table, is_psrecord: bool, spec: JudgeSpec, notes: list[str]) -> Recording:
    axes = choose_axes(table, spec.axis, notes)
    refuse_several_sources(table, axes)
    measures = choose_measures(table, axes, spec.column, notes)
    reader = FigureReader(table, spec.decimal or ("." if is_psrecord and table.separator.gap else None))
    # psrecord's times are known to be seconds.
    values = _read_axes(axes, reader, [] if is_psrecord else notes)
    sizes = {name: measures[name] for name in SIZES if name in measures}
    values |= read_sizes(sizes, reader, spec.unit, PSRECORD_UNITS if is_psrecord else BYTES_PER_UNIT, notes)
    values |= {name: _read_counts(measures[name], reader) for name in COUNTS if name in measures}
    rows = DataFrame(values, table.rows.index)
    return _finished("psrecord" if is_psrecord else "table", rows, axes.by_time, notes)


def _read_trial(named: dict[str, Column], reader: FigureReader, notes: list[str]) -> Recording:
    values = {
        name: reader.read(named[name]).values
        if name in MAY_BE_NEGATIVE
        else _read_counts(named[name], reader)
        for name in sample.COLUMNS
        if name in named
    }
    rows = DataFrame(values, reader.table.rows.index)
    by_time = bool(rows["step"].mod(1).any())
    return Recording("leakmatrix", in_order(rows, by_time, notes), by_time, notes)


def _read_counts(column: Column, reader: FigureReader) -> "Series[float]":
    values = reader.read(column).values
    refuse_negative(column, values)
    return values


def _read_axes(axes: Axes, reader: FigureReader, notes: list[str]) -> dict[str, "Series[float]"]:
    if axes.by_time:
        return dict.fromkeys(("step", "seconds"), read_seconds(axes.main, reader, notes))
    values = {"step": _read_counts(axes.main, reader)}
    if axes.time is not None:
        try:
            values["seconds"] = read_seconds(axes.time, reader, notes)
        except InputError as error:
            # Steps are enough to judge by, and no flag could settle a date.
            if not holds_dates_or_clocks(axes.time):
                raise
            notes.append(f"Left out {quoted(axes.time.name)}: {error}")
    return values


def _finished(form: Format, rows: DataFrame, by_time: bool, notes: list[str]) -> Recording:
    curve = in_order(rows.reindex(columns=COLUMNS), by_time, notes)
    if curve[[*SIZES, *COUNTS]].isna().all(axis=None):
        raise InputError("no row has both a step or time and a reading. Check that the recording ran.")
    if not curve["seconds"].dropna().is_monotonic_increasing:
        notes.append("Left out the time column, which does not rise with the steps.")
        curve["seconds"] = float("nan")
    return Recording(form, curve, by_time, notes)
