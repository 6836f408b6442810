"""What a buffer will need at its configured capacity, and when that would be too much."""

import math
from dataclasses import dataclass

import numpy as np

from leakmatrix.analysis.axis import Axis
from leakmatrix.analysis.filling import PACE_TOLERANCE, Line, memory_in
from leakmatrix.analysis.judgement import Exhaustion
from leakmatrix.analysis.outlook import describe_span, seconds_until
from leakmatrix.runs.curves import Curve
from leakmatrix.runs.records import Capacity
from leakmatrix.units import format_bytes, format_estimate, format_limit


@dataclass(frozen=True)
class Budget:
    size: int
    # "machine", "card" or "budget".
    owner: str

    def __str__(self) -> str:
        is_round = self.size % 10**6 == 0 or self.owner == "machine"
        size = format_bytes(self.size) if is_round else format_limit(self.size)
        return f"the budget of {size}" if self.owner == "budget" else f"the {self.owner}'s {size}"


@dataclass(frozen=True)
class Forecast:
    capacity: Capacity
    line: Line
    # None where a card does not tell its size.
    budget: Budget | None
    # The trial at the configured capacity, and its growth in a step: in all, and by a leak beside the buffer.
    curve: Curve
    pace: float
    leak: float

    @property
    def size(self) -> float:
        """Without what a leak adds."""
        return self.line.at(self.capacity.value)

    @property
    def interval(self) -> tuple[float, float]:
        return self.line.at(self.capacity.value, -1), self.line.at(self.capacity.value, 1)

    @property
    def fits(self) -> bool | None:
        return None if self.budget is None else self.size <= self.budget.size

    @property
    def is_close(self) -> bool:
        """Whether the budget lies within the interval."""
        return self.budget is not None and self.interval[0] <= self.budget.size <= self.interval[1]

    @property
    def largest_capacity(self) -> int | None:
        """By the upper end of the interval."""
        if self.budget is None:
            return None
        measured = self.line.capacities[-1]
        room = self.budget.size - self.line.at(measured, 1)
        item = self.line.item + self.line.most_added + math.copysign(self.line.margin, room)
        return max(0, math.floor(measured + room / item))

    @property
    def measured(self) -> list[tuple[float, float]]:
        """Steps and bytes at the configured capacity."""
        memory = memory_in(self.curve, self.line.on_gpu)
        return list(zip(memory.steps.tolist(), memory.whole.values.tolist(), strict=False)) if memory else []

    @property
    def _peaks(self) -> float:
        return self.line.passing * self.capacity.value

    @property
    def full_step(self) -> float | None:
        """None unless the buffer was seen to be filling."""
        filling = self.pace - self.leak
        if not self.measured or filling <= PACE_TOLERANCE * self.pace:
            return None
        step, held = self.measured[-1]
        held += self._peaks - self.leak * step
        return step + (self.size - held) / filling if held < self.interval[0] else None

    def projected(self, until: float) -> list[tuple[float, float]]:
        """The corners of the path from the last sample on."""
        step, held = self.measured[-1] if self.measured else (0, self.size)
        full = self.full_step or step
        at_full = held + self.pace * (full - step) + (self._peaks if self.measured else 0)
        return [(step, held), (full, at_full), (max(until, full), at_full + self.leak * max(0, until - full))]

    @property
    def exhaustion(self) -> Exhaustion | None:
        if self.budget is None or (self.fits and not self.leak):
            return None
        room = self.budget.size
        path = self.measured + self.projected(0)
        if self.leak and path[-1][1] < room:
            path.append((path[-1][0] + (room - path[-1][1]) / self.leak, room))
        steps, held = np.array(path).T
        if not (over := np.flatnonzero(held >= room)).size:
            return None
        crossing = slice(max(over[0] - 1, 0), over[0] + 1)
        step = float(np.interp(room, held[crossing], steps[crossing]))
        return Exhaustion(room, step, seconds_until(step, self.curve) if self.measured else None)

    @property
    def rounded(self) -> str:
        """By the lower end, since the upper one also allows for holes and peaks that may never come."""
        return format_estimate(self.size, (self.interval[0], 2 * self.size - self.interval[0]))

    def describe(self, axis: Axis) -> str:
        low, high = map(format_bytes, self.interval)
        need = (
            f"An item takes {format_bytes(self.line.item)}{' on the GPU' * self.line.on_gpu}, so at "
            f"{self.capacity.value:,} the process will need {self.rounded} ({low} to {high})"
        )
        sentences = [need + (", besides the leak." if self.leak else ".")]
        if self.line.passing:
            copies = format_bytes(self.line.passing)
            sentences.append(f"That includes {copies} an item for brief peaks, such as copies of the buffer.")
        elif self.line.maybe_passing > self.line.holes:
            sentences.append(
                "The upper end allows for brief peaks, which rose with the capacity but not in line with it."
            )
        elif self.line.holes:
            sentences.append(
                "The upper end allows for holes in the heap, which MALLOC_MMAP_THRESHOLD_=65536 can avoid."
            )
        if self.budget:
            sentences += self._describe_fit(self.budget, axis)
        return " ".join(sentences)

    def _describe_fit(self, budget: Budget, axis: Axis) -> list[str]:
        fit = f"That {'probably ' * self.is_close}{'fits' if self.fits else 'does not fit'} in {budget}"
        if exhaustion := self.exhaustion:
            when = f"after about {describe_span(exhaustion, axis)}" if exhaustion.steps else "at the start"
            fit += f", {'but the leak would use that up' if self.fits else 'which would be gone'} {when}"
        return [f"{fit}.", *([f"{self.advice}."] if self.is_close or not self.fits else [])]

    @property
    def advice(self) -> str:
        if not (largest := self.largest_capacity):
            return f"{self.capacity.name} cannot be made to fit"
        unit = 10 ** max(0, len(str(largest)) - 2)
        return f"{self.capacity.name} = {largest // unit * unit:,} would fit" + (
            " but for the leak" if self.leak else ""
        )
