"""Words for positions on a curve, whose steps are seconds where it was sampled by time."""

from typing import Literal

from msgspec import Struct

from leakmatrix.analysis.cells import JudgedCell
from leakmatrix.analysis.judgement import Exhaustion
from leakmatrix.units import count, format_duration


class Axis(Struct, frozen=True):
    by_time: bool = False

    @classmethod
    def of(cls, cell: JudgedCell) -> "Axis":
        return cls(cell.by_time)

    @property
    def unit(self) -> Literal["step", "second"]:
        return "second" if self.by_time else "step"

    def number(self, step: float) -> str:
        return f"{step:.3g}" if self.by_time and step < 100 else f"{step:,.0f}"

    def at(self, step: float) -> str:
        return f"{self.unit} {self.number(step)}"

    def between(self, first: float, last: float) -> str:
        return f"{self.unit}s {self.number(first)} to {self.number(last)}"

    def length(self, steps: float) -> str:
        return f"{self.number(steps)} s" if self.by_time else count(round(steps), "step")

    def until(self, exhaustion: Exhaustion) -> str:
        spans = [] if self.by_time else [self.length(float(f"{exhaustion.steps:.2g}"))]
        spans += [] if exhaustion.seconds is None else [format_duration(exhaustion.seconds)]
        return ", or ".join(spans)
