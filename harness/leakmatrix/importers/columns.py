"""Choosing which of a table's columns to read."""

import re
from collections.abc import Callable

from msgspec import Struct

from leakmatrix.errors import InputError
from leakmatrix.importers.header import STARTS_AS_NUMBER
from leakmatrix.importers.names import MEASURE_WORDS, Fit, measure_of, step_rank, time_rank, words_of
from leakmatrix.importers.recording import SIZES
from leakmatrix.importers.table import Column, Table, quoted
from leakmatrix.importers.times import holds_dates_or_clocks

UNIX_TIME = re.compile(r"[12]\d{9}")
SIZE_WITH_UNIT = re.compile(r"\d ?[kKMGT]i?B$")
SOURCES = [
    {word} for word in ("pid", "process", "worker", "rank", "host", "container", "pod", "run", "version")
]
CARD_NUMBER_OR_LOAD = r"(cuda:)?(\d\d?|100)([.,]\d+)? ?%?|\D+"


class Axes(Struct, frozen=True):
    # The step column, or else the time column.
    main: Column
    time: Column | None

    @property
    def by_time(self) -> bool:
        return self.main is self.time


def choose_axes(table: Table, wanted: str | None, notes: list[str]) -> Axes:
    steps, times = _ranked(table, step_rank), _ranked(table, time_rank)
    times += [column for column in steps if _is_time(column)]
    steps = [column for column in steps if not _is_time(column)]
    if wanted is not None:
        main = _find(table, wanted, "--axis")
        if _is_time(main) or (step_rank(main.name) is None and time_rank(main.name) is not None):
            return Axes(main, main)
        return Axes(main, times[0] if times else None)
    if not steps and not times:
        raise InputError(
            f"it has no step or time column. Add one, or give --axis one of {_listed(table.columns)}."
        )
    if len(steps) > 1:
        notes.append(f"Took {quoted(steps[0].name)} as the step; --axis takes another column.")
    return Axes((steps or times)[0], times[0] if times else None)


def choose_measures(table: Table, axes: Axes, wanted: str | None, notes: list[str]) -> dict[str, Column]:
    """The table's column for each of the curve's that it has."""
    if wanted is not None:
        column = _find(table, wanted, "--column")
        if {"%", "percent", "pct"} & set(words_of(column.name)):
            raise InputError(f"{quoted(column.name)} is a percentage. Give --column a column of sizes.")
        if _is_free_memory(column):
            raise InputError(
                f"{quoted(column.name)} is free memory. Give --column a column of memory in use."
            )
        return {measure_of(column.name).curve_column: column}
    others = [column for column in table.columns if column is not axes.main and column is not axes.time]
    fitting = [(column, fit) for column in others if (fit := _fit(column)) is not None]
    best_size = max((fit for column, fit in fitting if _target(column) in SIZES), default=Fit.INDIRECT)
    chosen = {}
    for target in MEASURE_WORDS:
        rivals = [(column, fit) for column, fit in fitting if _target(column) == target]
        best = max((fit for _, fit in rivals), default=None)
        if best is None or (best < Fit.GENERAL and best < best_size and target != "gpu_bytes"):
            continue
        equals = [column for column, fit in rivals if fit == best]
        if len(equals) > 1:
            raise InputError(f"it has several columns to judge. Give --column one of {_listed(equals)}.")
        chosen[target] = equals[0]
        if best == Fit.INDIRECT:
            notes.append(
                f"Read {quoted(equals[0].name)} for want of a better column; it may not be what is in use."
            )
        elif sum(fit >= Fit.GENERAL for _, fit in rivals) > 1:
            notes.append(f"Took {quoted(equals[0].name)} as the memory; --column takes another column.")
    if not chosen:
        others = [column for column in others if not _is_free_memory(column)]
        among = f", or give --column one of {_listed(others)}" if others else ""
        raise InputError(f"it has no column with readings of memory in use. Add one such as rss_mb{among}.")
    return chosen


def refuse_several_sources(table: Table, axes: Axes) -> None:
    """Rows of several processes would be read as one curve, in which the smallest hides the others."""
    for column in table.columns:
        if set(words_of(column.name)) - {"id", "name"} in SOURCES and column is not axes.main:
            sources = column.cells[axes.main.cells.reindex(column.cells.index).notna()]
            changes = sources.ne(sources.shift()).sum()
            if changes > sources.nunique() > 1 and sources.nunique() <= len(sources) / 2:
                raise InputError(
                    f"its rows alternate between several values of {quoted(column.name)}. "
                    "Save each in its own file, or add them up."
                )


def _is_free_memory(column: Column) -> bool:
    return bool({"free", "available", "avail"} & set(words_of(column.name)))


def _target(column: Column) -> str:
    return measure_of(column.name).curve_column


def _fit(column: Column) -> Fit | None:
    fit = measure_of(column.name).fit
    top = column.raw.iloc[:100].dropna().str.strip()
    if fit is None and top.str.contains(SIZE_WITH_UNIT).any():
        return measure_of(f"{column.name} bytes").fit
    if fit is None or top.str.endswith("%").any() or not any(map(STARTS_AS_NUMBER.match, column.cells)):
        return None
    if words_of(column.name) in (["gpu"], ["cuda"]) and column.cells.str.fullmatch(CARD_NUMBER_OR_LOAD).all():
        return None
    return fit


def _is_time(column: Column) -> bool:
    is_epoch = words_of(column.name) == ["epoch"] and UNIX_TIME.match(column.cells.iloc[0])
    return bool(is_epoch) or holds_dates_or_clocks(column)


def _ranked(table: Table, rank_of: Callable[[str], int | None]) -> list[Column]:
    ranked = [(rank, column) for column in table.columns if (rank := rank_of(column.name)) is not None]
    return [column for _, column in sorted(ranked, key=lambda pair: pair[0]) if not column.cells.empty]


def _find(table: Table, wanted: str, flag: str) -> Column:
    """By its exact name, else in any case and spacing, else by the start of its name."""
    words = words_of(wanted)
    matches = (
        [column for column in table.columns if column.name == wanted]
        or [column for column in table.columns if words_of(column.name) == words]
        or [column for column in table.columns if words_of(column.name)[: len(words)] == words]
    )
    if len(matches) > 1:
        raise InputError(
            f"{flag} {quoted(wanted)} fits {_listed(matches)}. Give a whole name, or rename one."
        )
    if not matches:
        raise InputError(f"it has no column {quoted(wanted)}. Give {flag} one of {_listed(table.columns)}.")
    if matches[0].cells.empty:
        raise InputError(f"its column {quoted(wanted)} is empty. Give {flag} another.")
    return matches[0]


def _listed(columns: list[Column]) -> str:
    names = [quoted(column.name) for column in columns if column.name]
    return ", ".join(names[:12]) + (" and others" if len(names) > 12 else "")
