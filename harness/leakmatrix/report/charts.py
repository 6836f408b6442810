"""A case's curves: one chart per variant, with the targets overlaid."""

import base64
import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from leakmatrix.analysis.cells import JudgedCell
from leakmatrix.analysis.signals import column, signal
from leakmatrix.analysis.trend import Series
from leakmatrix.analysis.verdict import COUNTED
from leakmatrix.report.grid import CaseRows, cut_short
from leakmatrix.units import format_bytes

# Okabe and Ito's colours, which stay distinct without colour vision.
COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("solid", "dashed", "dotted", "dashdot")
SOURCE_NOTES = {"anonymous_memory": ", anonymous memory", "heap_size": ", heap size"}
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


def draw_case(rows: CaseRows, targets: dict[str, str]) -> list[Chart]:
    """The variants share one scale, so that a fix looks as flat as it is beside its fault."""
    judgements = [cell.judgement for cells in rows.values() for cell in cells.values() if cell.judgement]
    counts = [kind for kind in COUNTED if any(kind in judgement.count_rates for judgement in judgements)]
    charts = []
    for counted in (None, *counts):
        panels = {
            name: [line for cell in cells.values() for line in _lines(cell, targets, counted)]
            for name, cells in rows.items()
        }
        values = [value for lines in panels.values() for line in lines for value in line.growth]
        span = (min([0, *values]), max([SMALLEST_COUNT_AXIS if counted else SMALLEST_BYTE_AXIS, *values]))
        quantity = COUNTED[counted] if counted else "Memory"
        for name, lines in panels.items():
            if lines:
                image = _draw(lines, span, f"{quantity} gained since step 1", in_bytes=not counted)
                charts.append(Chart(f"{name}: {quantity.lower()}" if counts else name, image))
    return charts


def _lines(cell: JudgedCell, targets: dict[str, str], counted: str | None) -> list[_Line]:
    source = (cell.judgement and cell.judgement.source) or "live_bytes"
    target = cell.stored.record.target
    label = targets[target] + ("" if counted else SOURCE_NOTES.get(source, ""))
    lines = []
    for curve in cell.stored.curves:
        if len(curve) > 1:
            values = (column(curve, counted) if counted else signal(curve, source).values)[1:]
            steps = column(curve, "step")[1:]
            lines.append(
                _Line(label, list(targets).index(target), steps, values - values[0], bool(cut_short(cell)))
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
