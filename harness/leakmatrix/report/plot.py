"""A line chart as SVG. A plotting library would take longer to import than a cell takes to measure."""

import base64
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from leakmatrix.report.templating import templates
from leakmatrix.runs.curves import Series

# Okabe and Ito's colours, which stay distinct without colour vision.
COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("none", "8 4", "2 3", "9 3 2 3")
STYLES = {
    "solid": {"stroke-dasharray": "none", "stroke-width": "3.5"},
    "projected": {"stroke-dasharray": "0.1 5", "stroke-linecap": "round"},
    "limit": {"stroke": "#555", "stroke-dasharray": "none", "stroke-width": "1"},
}
LEFT, RIGHT, TOP, BOTTOM = 82, 396, 12, 218
WIDE_RIGHT = 792
LONGEST_LABEL = 48


@dataclass(frozen=True)
class Line:
    label: str
    # Chooses the colour and the dashes.
    column: int
    x: Series
    y: Series
    is_cut_short: bool = False
    # Where dashes must tell a projection from a measurement, and so cannot tell columns apart.
    style: Literal["solid", "projected", "limit", "dots"] | None = None


@dataclass(frozen=True)
class Chart:
    title: str
    data_url: str


@dataclass(frozen=True)
class Scale:
    title: str
    low: float
    high: float
    name: Callable[[float], str]
    is_whole: bool = True
    is_log: bool = False
    most_gaps: int = 5

    def ticks(self) -> list[float]:
        """Round numbers."""
        if self.is_log:
            powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
            factors = (1, 2, 5) if self.high < 50 * self.low else (1,)
            marks = [factor * 10.0**power for power in powers for factor in factors]
            marks = [mark for mark in marks if self.low <= mark <= self.high]
            return marks[:: 1 + len(marks) // 7]
        rough = max((self.high - self.low) / self.most_gaps, 1 if self.is_whole else 1e-9)
        power = 10 ** math.floor(math.log10(rough))
        gap = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        return [gap * index for index in range(math.ceil(self.low / gap), math.floor(self.high / gap) + 1)]

    def place(self, values: Series | list[float], first: int, last: int) -> list[float]:
        ends = np.array([self.low, self.high])
        if self.is_log:
            values, ends = np.log(np.maximum(values, self.low)), np.log(ends)
        return [round(float(spot), 1) for spot in np.interp(values, ends, [first, last])]


def chart(title: str, lines: Sequence[Line], x: Scale, y: Scale, *, is_wide: bool = False) -> Chart:
    image = _plot(lines, x, y, WIDE_RIGHT if is_wide else RIGHT)
    return Chart(title, "data:image/svg+xml;base64," + base64.b64encode(image.encode()).decode())


def _stroke(line: Line) -> dict[str, object]:
    by_column = {
        "stroke": COLOURS[line.column % len(COLOURS)],
        "stroke-dasharray": DASHES[line.column % len(DASHES)],
    }
    return {**by_column, **STYLES.get(line.style or "", {})}


def _plot(lines: Sequence[Line], x: Scale, y: Scale, right: int) -> str:
    drawn = [
        {
            "label": "".join(
                letter if letter.isprintable() else "?" for letter in line.label[-LONGEST_LABEL:]
            ),
            "stroke": _stroke(line),
            "points": list(zip(x.place(line.x, LEFT, right), y.place(line.y, BOTTOM, TOP), strict=True)),
            "is_dots": line.style == "dots",
            "is_cut_short": line.is_cut_short,
        }
        for line in lines
    ]
    return templates.get_template("chart.svg.j2").render(
        lines=drawn,
        legend=list({line["label"]: line for line in drawn if line["label"]}.values()),
        x_title=x.title,
        y_title=y.title,
        x_ticks=zip(x.place(x.ticks(), LEFT, right), map(x.name, x.ticks()), strict=True),
        y_ticks=zip(y.place(y.ticks(), BOTTOM, TOP), map(y.name, y.ticks()), strict=True),
        left=LEFT,
        right=right,
        top=TOP,
        bottom=BOTTOM,
    )
