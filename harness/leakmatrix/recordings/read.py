"""From a file to a recording."""

from pathlib import Path

from pandas import DataFrame, Series

from leakmatrix.errors import InputError
from leakmatrix.recordings.columns import Axes, choose_axes, choose_measures, refuse_several_sources
from leakmatrix.recordings.figures import FigureReader, check_decimal, refuse_negative
from leakmatrix.recordings.mprof import is_mprof, read_mprof
from leakmatrix.recordings.names import BYTES_PER_UNIT, words_of
from leakmatrix.recordings.order import in_order
from leakmatrix.recordings.recording import COLUMNS, COUNTS, SIZES, Choices, Format, Recording
from leakmatrix.recordings.sizes import check_unit, read_sizes
from leakmatrix.recordings.table import Column, Table, quoted, read_table
from leakmatrix.recordings.text import read_text
from leakmatrix.recordings.times import holds_dates_or_clocks, read_seconds
from leakmatrix.runs.records import CURVE_COLUMNS, GPU_COLUMNS
from leakmatrix.units import MIB

NO_CHOICES = Choices()
# In its plain and in its CSV log.
PSRECORD_NAMES = (
    {"elapsed_time", "cpu_%", "real_mb", "virtual_mb"},
    {"elapsed_time", "nproc", "cpu", "mem_real", "mem_virtual"},
)
PSRECORD_UNITS = BYTES_PER_UNIT | {"mb": MIB, "mem": MIB}
# Differences between two readings.
MAY_BE_NEGATIVE = ("collected_bytes", "trimmed_bytes")


def read_recording(path: Path, choices: Choices = NO_CHOICES) -> Recording:
    try:
        return _read(path, choices)
    except InputError as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    except MemoryError as error:
        raise InputError(f"Cannot read {path}: it does not fit in memory. Keep fewer rows.") from error


def _read(path: Path, choices: Choices) -> Recording:
    check_decimal(choices.decimal)
    check_unit(choices.unit)
    text = read_text(path)
    notes: list[str] = []
    if is_mprof(text):
        rows = read_mprof(text, notes)
        return _finished("mprof", rows.assign(step=rows["seconds"]), True, notes)
    table = read_table(text, notes)
    table = table.without_footer(choose_axes(table, choices.axis, []).main, notes)
    table.refuse_shifted_rows()
    named = {"_".join(words_of(column.name)): column for column in table.columns}
    if named.keys() >= set(CURVE_COLUMNS) and choices.axis is None and choices.column is None:
        return _read_trial(named, FigureReader(table, choices.decimal), notes)
    is_psrecord = any(named.keys() >= names for names in PSRECORD_NAMES)
    return _read_columns(table, is_psrecord, choices, notes)


def _read_columns(table: Table, is_psrecord: bool, choices: Choices, notes: list[str]) -> Recording:
    axes = choose_axes(table, choices.axis, notes)
    refuse_several_sources(table, axes)
    measures = choose_measures(table, axes, choices.column, notes)
    reader = FigureReader(table, choices.decimal or ("." if is_psrecord and table.separator.gap else None))
    # psrecord's times are known to be seconds.
    values = _read_axes(axes, reader, [] if is_psrecord else notes)
    sizes = {name: measures[name] for name in SIZES if name in measures}
    values |= read_sizes(
        sizes, reader, choices.unit, PSRECORD_UNITS if is_psrecord else BYTES_PER_UNIT, notes
    )
    values |= {name: _read_counts(measures[name], reader) for name in COUNTS if name in measures}
    rows = DataFrame(values, table.rows.index)
    return _finished("psrecord" if is_psrecord else "table", rows, axes.by_time, notes)


def _read_trial(named: dict[str, Column], reader: FigureReader, notes: list[str]) -> Recording:
    values = {
        name: reader.read(named[name]).values
        if name in MAY_BE_NEGATIVE
        else _read_counts(named[name], reader)
        for name in (*CURVE_COLUMNS, *GPU_COLUMNS)
        if name in named
    }
    rows = DataFrame(values, reader.table.rows.index)
    if named.keys() & set(GPU_COLUMNS):
        rows = rows.reindex(columns=[*CURVE_COLUMNS, *GPU_COLUMNS])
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
