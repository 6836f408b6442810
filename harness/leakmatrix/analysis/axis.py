"""Words for positions on a curve, whose steps are seconds where it was sampled by time."""

from dataclasses import dataclass

from leakmatrix.units import count


@dataclass(frozen=True)
class Axis:
    by_time: bool = False

    @property
    def unit(self) -> str:
        return "second" if self.by_time else "step"

    def number(self, step: float) -> str:
        return f"{step:.3g}" if self.by_time and step < 100 else f"{step:,.0f}"

    def at(self, step: float) -> str:
        return f"{self.unit} {self.number(step)}"

    def between(self, first: float, last: float) -> str:
        return f"{self.unit}s {self.number(first)} to {self.number(last)}"

    def length(self, steps: float) -> str:
        return f"{self.number(steps)} s" if self.by_time else count(round(steps), "step")
