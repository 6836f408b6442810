"""The charts of a capped buffer: its trials at small capacities, and the projection to its own."""

from collections.abc import Iterator, Sequence

import numpy as np

from leakmatrix.analysis.cells import JudgedCell
from leakmatrix.analysis.filling import memory_in
from leakmatrix.analysis.forecast import Forecast
from leakmatrix.output.grid import CaseRows, Grid
from leakmatrix.output.html.plot import Chart, Line, Scale
from leakmatrix.output.wording.axis import Axis
from leakmatrix.output.wording.forecasts import describe_budget
from leakmatrix.units import format_bytes

PROJECTED_POINTS = 60
# How far a projection goes on after the buffer is full.
BEYOND_FULL = 3
# The share of the measured steps that a logarithmic axis leaves out.
EARLY_SHARE = 1 / 100


def draw_forecasts(rows: CaseRows, grid: Grid) -> Iterator[list[Chart]]:
    """The variants share their scales, as in the other charts."""
    panels = {
        name: [(cell, cell.forecast) for cell in cells.values() if cell.forecast]
        for name, cells in rows.items()
    }
    panels = {name: entries for name, entries in panels.items() if entries}
    everything = [entry for entries in panels.values() for entry in entries]
    if not everything:
        return
    axis = Axis.of(everything[0][0])
    seen = max(float(forecast.line.curves[-1].step[-1]) for _, forecast in everything)
    first = max(EARLY_SHARE * seen, 0.01 if axis.by_time else 1)
    last = BEYOND_FULL * max(seen, *(_last_event(forecast) for _, forecast in everything))

    small = {
        name: [line for entry in entries for line in _small(*entry, grid)] for name, entries in panels.items()
    }
    highest = max(float(line.y.max()) for lines in small.values() for line in lines)
    steps = Scale(axis.unit.capitalize(), 0, seen, axis.number, is_whole=not axis.by_time)
    gains = Scale("Memory, gained", -0.04 * highest, 1.04 * max(highest, 1), format_bytes)
    yield [
        Chart(f"{name}: measured at small capacities", lines, steps, gains) for name, lines in small.items()
    ]

    paths = {name: _projections(entries, grid, first, last) for name, entries in panels.items()}
    sizes = np.concatenate([line.y for lines in paths.values() for line in lines])
    held = Scale("Memory, log scale", max(sizes.min() / 1.5, 1), 1.5 * sizes.max(), format_bytes, is_log=True)
    steps = Scale(f"{axis.unit.capitalize()}, log scale", first, last, axis.number, is_log=True)
    yield [Chart(f"{name}: forecast", lines, steps, held) for name, lines in paths.items()]


def _last_event(forecast: Forecast) -> float:
    return max([forecast.full_step or 0, *(step for step, _ in forecast.measured)])


def _small(cell: JudgedCell, forecast: Forecast, grid: Grid) -> Iterator[Line]:
    target, capacities = cell.stored.record.target, forecast.line.capacities
    label = f"{target}, at {capacities[0]:,} to {capacities[-1]:,}"
    for curve in forecast.line.curves:
        if memory := memory_in(curve, forecast.line.on_gpu):
            values = (memory.whole if forecast.line.is_whole else memory.exact).values[1:-1]
            yield Line(label, grid.columns[target], memory.steps[1:], values - values[0])


def _projections(
    entries: Sequence[tuple[JudgedCell, Forecast]], grid: Grid, first: float, last: float
) -> list[Line]:
    lines = []
    for cell, forecast in entries:
        target = cell.stored.record.target
        column = grid.columns[target]
        if measured := [point for point in forecast.measured if point[0] >= first]:
            steps, held = np.array(measured).T
            lines.append(Line(f"{target}, measured", column, steps, held, style="solid"))
        corners, held = np.array(forecast.projected(last)).T
        start = max(corners[0], first)
        steps = np.union1d(np.geomspace(start, last, PROJECTED_POINTS), corners[corners > start])
        lines.append(
            Line(f"{target}, projected", column, steps, np.interp(steps, corners, held), style="projected")
        )
    for budget in dict.fromkeys(forecast.budget for _, forecast in entries if forecast.budget):
        lines.append(
            Line(
                describe_budget(budget),
                0,
                np.array([first, last]),
                np.full(2, float(budget.size)),
                style="limit",
            )
        )
    return lines
