"""Lays a chart out as SVG. A plotting library would take longer to import than a cell takes to measure."""

import numpy as np
from msgspec import Struct

from leakmatrix.output.html.plot import Chart, Line
from leakmatrix.store.curves import Series

LEFT, RIGHT, TOP, BOTTOM = 74, 352, 14, 200
WIDE_RIGHT = 760
MOST_POINTS = 90
# Relative to their centre.
SHAPES = {
    "o": "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "s": "m-3.5-3.5h7v7h-7z",
    "^": "m0-5l5 9h-10z",
    "D": "m0-5l5 5l-5 5l-5-5z",
    "": "",
}


class Mark(Struct, frozen=True):
    x: float
    y: float
    value: str


class Layout(Struct, frozen=True):
    chart: Chart
    left = LEFT
    top = TOP
    bottom = BOTTOM

    @property
    def right(self) -> int:
        return WIDE_RIGHT if self.chart.is_wide else RIGHT

    def _across(self, values: Series | list[float]) -> list[float]:
        return [round(spot, 1) for spot in (LEFT + self.chart.x.share(values) * (self.right - LEFT)).tolist()]

    def _up(self, values: Series | list[float]) -> list[float]:
        return [round(spot, 1) for spot in (BOTTOM - self.chart.y.share(values) * (BOTTOM - TOP)).tolist()]

    @property
    def x_ticks(self) -> list[tuple[float, str]]:
        ticks = self.chart.x.ticks()
        return list(zip(self._across(ticks), map(self.chart.x.name, ticks), strict=True))

    @property
    def y_ticks(self) -> list[tuple[float, str]]:
        ticks = self.chart.y.ticks()
        return list(zip(self._up(ticks), map(self.chart.y.name, ticks), strict=True))

    def points(self, line: Line) -> str:
        kept = _outline(line.y)
        pairs = zip(self._across(line.x[kept]), self._up(line.y[kept]), strict=True)
        return " ".join(dict.fromkeys(f"{x:.0f},{y:g}" for x, y in pairs))

    def marks(self, line: Line) -> list[Mark]:
        """Every dot, or the end of a line."""
        shown = slice(None) if line.style == "dots" else slice(-1, None)
        xs, ys = line.x[shown], line.y[shown]
        values = [f"{self.chart.y.name(y)} at {self.chart.x.name(x)}" for x, y in zip(xs, ys, strict=True)]
        return list(map(Mark, self._across(xs), self._up(ys), values))

    @staticmethod
    def shape(line: Line) -> str:
        return SHAPES[line.marker]


def _outline(values: Series) -> list[int]:
    """The ends, and each stretch's lowest and highest point, so that thinning hides no spike."""
    if len(values) <= MOST_POINTS:
        return list(range(len(values)))
    stretches = np.array_split(np.arange(len(values)), MOST_POINTS // 2)
    extremes = [int(part[pick(values[part])]) for part in stretches for pick in (np.argmin, np.argmax)]
    return sorted({0, len(values) - 1, *extremes})
