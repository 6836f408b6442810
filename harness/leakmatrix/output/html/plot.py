"""What a chart shows, whether it is drawn into the page or as a picture."""

import colorsys
import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from msgspec import Struct

from leakmatrix.store.curves import Series

# Okabe and Ito's colours, which stay distinct without colour vision, with grey for their black.
COLOURS = ("#D55E00", "#1683C6", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#888888")
# Lengths of line and gap. There are five of these and four markers, so twenty pairs differ.
DASHES: tuple[tuple[float, ...], ...] = ((), (8, 4), (2, 3), (9, 3, 2, 3), (14, 4))
MARKERS = "os^D"
PROJECTED_DASHES = (1.5, 4)
GOLDEN_TURN = 0.382
LONGEST_LABEL = 48


def colour_of(column: int) -> str:
    if column < len(COLOURS):
        return COLOURS[column]
    channels = colorsys.hls_to_rgb(column * GOLDEN_TURN % 1, 0.42 + 0.07 * (column % 3), 0.6)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)


class Line(Struct, frozen=True):
    label: str
    # Chooses the colour, the dashes and the marker.
    column: int
    x: Series
    y: Series
    # Why it stops early.
    ending: str = ""
    # Where dashes must tell a projection from a measurement, and so cannot tell columns apart.
    style: Literal["solid", "projected", "limit", "dots"] | None = None

    @property
    def name(self) -> str:
        return printable(self.label)

    @property
    def colour(self) -> str:
        return "#888888" if self.style == "limit" else colour_of(self.column)

    @property
    def dashes(self) -> tuple[float, ...]:
        if self.style:
            return PROJECTED_DASHES if self.style == "projected" else ()
        return DASHES[self.column % len(DASHES)]

    @property
    def width(self) -> float:
        return {"solid": 3.5, "limit": 1}.get(self.style or "", 2.2)

    @property
    def marker(self) -> str:
        return "" if self.style == "limit" else MARKERS[self.column % len(MARKERS)]


def printable(text: str) -> str:
    shown = text if len(text) <= LONGEST_LABEL else f"…{text[-LONGEST_LABEL:]}"
    return "".join(letter if letter.isprintable() else "?" for letter in shown)


class Scale(Struct, frozen=True):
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

    def share(self, values: Series | list[float]) -> Series:
        """From 0 at the low end to 1 at the high."""
        ends = np.array([self.low, self.high])
        if self.is_log:
            values, ends = np.log(np.maximum(values, self.low)), np.log(ends)
        return np.asarray(np.interp(values, ends, [0, 1]))


class Chart(Struct, frozen=True):
    title: str
    lines: Sequence[Line]
    x: Scale
    y: Scale
    is_wide: bool = False

    @property
    def series(self) -> list[list[Line]]:
        """The lines that share an entry of the legend, such as a cell's trials."""
        groups: dict[tuple[str, int], list[Line]] = {}
        for line in self.lines:
            groups.setdefault((line.label, line.column), []).append(line)
        return list(groups.values())
