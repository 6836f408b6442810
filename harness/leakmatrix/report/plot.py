"""A line chart as SVG. A plotting library would take longer to import than a cell takes to measure."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from leakmatrix.report.templating import templates
from leakmatrix.runs.curves import Series

# Okabe and Ito's colours, which stay distinct without colour vision.
COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("none", "8 4", "2 3", "9 3 2 3")
LEFT, RIGHT, TOP, BOTTOM = 82, 396, 12, 218
LONGEST_LABEL = 48


@dataclass(frozen=True)
class Line:
    label: str
    # Chooses the colour and the dashes.
    column: int
    x: Series
    y: Series
    is_cut_short: bool


@dataclass(frozen=True)
class Scale:
    title: str
    low: float
    high: float
    name: Callable[[float], str]
    is_whole: bool = True

    def ticks(self) -> list[float]:
        """Up to six round numbers."""
        rough = max((self.high - self.low) / 5, 1 if self.is_whole else 1e-9)
        power = 10 ** math.floor(math.log10(rough))
        gap = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        return [gap * index for index in range(math.ceil(self.low / gap), math.floor(self.high / gap) + 1)]

    def place(self, values: Series | list[float], first: int, last: int) -> list[float]:
        return [round(float(spot), 1) for spot in np.interp(values, [self.low, self.high], [first, last])]


def plot(lines: Sequence[Line], x: Scale, y: Scale) -> str:
    drawn = [
        {
            "label": "".join(
                letter if letter.isprintable() else "?" for letter in line.label[-LONGEST_LABEL:]
            ),
            "colour": COLOURS[line.column % len(COLOURS)],
            "dashes": DASHES[line.column % len(DASHES)],
            "points": list(zip(x.place(line.x, LEFT, RIGHT), y.place(line.y, BOTTOM, TOP), strict=True)),
            "is_cut_short": line.is_cut_short,
        }
        for line in lines
    ]
    return templates.get_template("chart.svg.j2").render(
        lines=drawn,
        legend=list({line["label"]: line for line in drawn}.values()),
        x_title=x.title,
        y_title=y.title,
        x_ticks=zip(x.place(x.ticks(), LEFT, RIGHT), map(x.name, x.ticks()), strict=True),
        y_ticks=zip(y.place(y.ticks(), BOTTOM, TOP), map(y.name, y.ticks()), strict=True),
        left=LEFT,
        right=RIGHT,
        top=TOP,
        bottom=BOTTOM,
    )
