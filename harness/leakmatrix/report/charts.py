"""A case's curves: one chart per variant, with the targets overlaid."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from pandas import DataFrame

from leakmatrix.analysis.cells import JudgedCell
from leakmatrix.analysis.gpu import driver_witness, witness
from leakmatrix.analysis.signals import Signal, column, signal
from leakmatrix.analysis.trend import Series
from leakmatrix.analysis.verdict import COUNTED
from leakmatrix.report.grid import CaseRows, cut_short
from leakmatrix.units import format_bytes

# Okabe and Ito's colours, which stay distinct without colour vision.
COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("solid", "dashed", "dotted", "dashdot")
SOURCE_NOTES = {
    "anonymous_memory": ", anonymous memory",
    "heap_size": ", heap size",
    "gpu_process": ", per process",
    "gpu_device": ", device-wide",
}
# Without a floor, a few bytes of jitter would fill the chart and look like a leak.
SMALLEST_BYTE_AXIS = 100_000
SMALLEST_COUNT_AXIS = 5
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "leakmatrix",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@dataclass(frozen=True)
class Chart:
    title: str
    data_url: str


@dataclass(frozen=True)
class _Line:
    label: str
    column: int
    steps: Series
    growth: Series
    is_cut_short: bool


@dataclass(frozen=True)
class _Quantity:
    name: str
    # A cell's series in one of its curves, and what to add to its label.
    read: Callable[[JudgedCell, DataFrame], tuple[Series, str] | None]
    in_bytes: bool = True


def _labelled(found: Signal | None) -> tuple[Series, str] | None:
    return (found.values, SOURCE_NOTES.get(found.source, "")) if found else None


def _host(cell: JudgedCell, curve: DataFrame) -> tuple[Series, str] | None:
    return _labelled(signal(curve, (cell.host and cell.host.source) or "live_bytes"))


def _allocator(cell: JudgedCell, curve: DataFrame) -> tuple[Series, str] | None:
    return _labelled(witness(curve, "gpu_allocator")) if cell.gpu else None


def _driver(cell: JudgedCell, curve: DataFrame) -> tuple[Series, str] | None:
    return _labelled(driver_witness(curve)) if cell.gpu else None


def _count(kind: str, _: JudgedCell, curve: DataFrame) -> tuple[Series, str]:
    return column(curve, kind), ""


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
        panels = {
            name: [line for cell in cells.values() for line in _lines(cell, targets, quantity)]
            for name, cells in rows.items()
        }
        values = [value for lines in panels.values() for line in lines for value in line.growth]
        smallest = SMALLEST_BYTE_AXIS if quantity.in_bytes else SMALLEST_COUNT_AXIS
        span = (min([0, *values]), max([smallest, *values]))
        for name, lines in panels.items():
            if lines:
                image = _draw(lines, span, f"{quantity.name}, gain since step 1", in_bytes=quantity.in_bytes)
                charts.append(Chart(f"{name}: {quantity.name}" if len(quantities) > 1 else name, image))
    return charts


def _lines(cell: JudgedCell, targets: dict[str, str], quantity: _Quantity) -> list[_Line]:
    target = cell.stored.record.target
    lines = []
    for curve in cell.stored.curves:
        if len(curve) > 1 and (found := quantity.read(cell, curve)):
            values, note = found
            steps, gain = column(curve, "step")[1:], values[1:] - values[1]
            lines.append(
                _Line(targets[target] + note, list(targets).index(target), steps, gain, bool(cut_short(cell)))
            )
    return lines


def _draw(lines: Sequence[_Line], span: tuple[float, float], axis_label: str, *, in_bytes: bool) -> str:
    # The browser draws the text, so glyphs that matplotlib's own font lacks are no loss.
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):
        legend_rows = len({line.label for line in lines})
        figure = Figure(figsize=(4.2, 2.7 + 0.18 * legend_rows), layout="constrained")
        axes = figure.add_subplot(xlabel="Step", ylabel=axis_label)
        handles = {}
        for line in lines:
            colour, dash = COLOURS[line.column % len(COLOURS)], DASHES[line.column % len(DASHES)]
            (handles[line.label[-48:]],) = axes.plot(
                line.steps, line.growth, color=colour, linestyle=dash, linewidth=2
            )
            if line.is_cut_short:
                axes.plot(line.steps[-1], line.growth[-1], color=colour, marker="X", markersize=9)
        margin = 0.04 * (span[1] - span[0])
        axes.set_ylim(span[0] - margin, span[1] + margin)
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        if in_bytes:
            axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: format_bytes(value)))
        axes.grid(axis="y", color="#e5e5e5")
        figure.legend(handles.values(), handles.keys(), loc="outside lower center", frameon=False)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
