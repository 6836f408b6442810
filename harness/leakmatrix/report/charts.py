"""A case's curves: one chart per variant, with the targets overlaid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from leakmatrix.analysis.axis import Axis
from leakmatrix.analysis.cells import JudgedCell
from leakmatrix.analysis.filling import memory_in
from leakmatrix.analysis.gpu import driver_witness, witness
from leakmatrix.analysis.judgement import COUNTED
from leakmatrix.analysis.signals import Signal, signal
from leakmatrix.report.forecasts import draw_forecasts
from leakmatrix.report.grid import CaseRows, cut_short
from leakmatrix.report.plot import Chart, Line, Scale, chart
from leakmatrix.runs.curves import Curve, Series
from leakmatrix.units import format_bytes

SOURCE_NOTES = {
    "anonymous_memory": ", anonymous memory",
    "heap_size": ", heap size",
    "gpu_process": ", per process",
    "gpu_device": ", device-wide",
}
# Without a floor, a few bytes of jitter would fill the chart and look like a leak.
SMALLEST_BYTE_AXIS = 100_000
SMALLEST_COUNT_AXIS = 5


@dataclass(frozen=True)
class _Quantity:
    name: str
    # A cell's series in one of its curves, and what to add to its label.
    read: Callable[[JudgedCell, Curve], tuple[Series, str] | None]
    in_bytes: bool = True


def _labelled(found: Signal | None) -> tuple[Series, str] | None:
    return (found.values, SOURCE_NOTES.get(found.source, "")) if found else None


def _host(cell: JudgedCell, curve: Curve) -> tuple[Series, str] | None:
    if cell.forecast and (memory := memory_in(curve, False)):
        return _labelled(memory.leading)
    return _labelled(signal(curve, (cell.host and cell.host.source) or "live_bytes"))


def _allocator(cell: JudgedCell, curve: Curve) -> tuple[Series, str] | None:
    return _labelled(witness(curve, "gpu_allocator")) if cell.gpu else None


def _driver(cell: JudgedCell, curve: Curve) -> tuple[Series, str] | None:
    return _labelled(driver_witness(curve)) if cell.gpu else None


def _count(kind: str, _: JudgedCell, curve: Curve) -> tuple[Series, str]:
    return curve[kind], ""


def _quantities(cells: list[JudgedCell]) -> list[_Quantity]:
    quantities = [_Quantity("Memory", _host)]
    if any(cell.gpu for cell in cells):
        quantities = [
            _Quantity("GPU allocator", _allocator),
            _Quantity("GPU driver", _driver),
            _Quantity("Host memory", _host),
        ]
    growing = {kind for cell in cells if cell.host for kind in cell.host.count_rates}
    counts = [_Quantity(COUNTED[kind], partial(_count, kind), False) for kind in COUNTED if kind in growing]
    return quantities + counts


def draw_case(rows: CaseRows, targets: dict[str, str]) -> list[Chart]:
    """The variants share one scale, so that a fix looks as flat as it is beside its fault."""
    quantities = _quantities([cell for cells in rows.values() for cell in cells.values()])
    charts = []
    for quantity in quantities:
        # Cells that were sampled by time cannot share an axis with those that counted steps.
        panels: dict[tuple[str, Axis], list[Line]] = {}
        for name, cells in rows.items():
            for cell in cells.values():
                panels.setdefault((name, cell.axis), []).extend(_lines(cell, targets, quantity))
        gains = _gain_scale(quantity, [line for lines in panels.values() for line in lines])
        for (name, axis), lines in panels.items():
            if lines:
                last = max(float(line.x[-1]) for line in lines)
                steps = Scale(axis.unit.capitalize(), 0, last, axis.number, is_whole=not axis.by_time)
                charts.append(
                    chart(f"{name}: {quantity.name}" if len(quantities) > 1 else name, lines, steps, gains)
                )
    return [*charts, *draw_forecasts(rows, targets)]


def _gain_scale(quantity: _Quantity, lines: Sequence[Line]) -> Scale:
    smallest = SMALLEST_BYTE_AXIS if quantity.in_bytes else SMALLEST_COUNT_AXIS
    low = min([0, *(float(line.y.min()) for line in lines)])
    high = max([smallest, *(float(line.y.max()) for line in lines)])
    margin = 0.04 * (high - low)
    name = format_bytes if quantity.in_bytes else "{:,.0f}".format
    return Scale(f"{quantity.name}, gained", low - margin, high + margin, name)


def _lines(cell: JudgedCell, targets: dict[str, str], quantity: _Quantity) -> list[Line]:
    target = cell.stored.record.target
    lines = []
    for _, curve in cell.stored.as_configured:
        if len(curve["step"]) > 1 and (found := quantity.read(cell, curve)):
            values, note = found
            # That last sample was taken when the script had ended, and let go of everything.
            shown = slice(
                1, -1 if cell.stored.record.is_nested and len(values) > 2 and not cut_short(cell) else None
            )
            steps, gain = curve["step"][shown], values[shown] - values[1]
            lines.append(
                Line(targets[target] + note, list(targets).index(target), steps, gain, bool(cut_short(cell)))
            )
    return lines
