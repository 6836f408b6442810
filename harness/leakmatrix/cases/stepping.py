"""What counts as a step of a script: a pass of a loop, a call of a function, or a second."""

import ast
import warnings
from collections.abc import Mapping

from msgspec import Struct

from leakmatrix.cases.loop_ranking import Role, busiest_inner, is_over_epochs, rank_loops
from leakmatrix.cases.loops import Loop, loop_lines, map_loops
from leakmatrix.cases.passes import ENDLESS
from leakmatrix.errors import InputError


class StepOptions(Struct, frozen=True):
    loop_line: int | None = None
    function: str | None = None
    by_time: bool = False


class Stepping(Struct, frozen=True):
    """With neither a loop nor a function, a step is a second."""

    loop_line: int | None = None
    function: str | None = None
    is_nested: bool = False
    # The outermost loop that holds it, which may be itself.
    outer_line: int | None = None
    # What to measure if it turns out to make too few passes.
    inner: "Stepping | None" = None
    # 0 if unknown.
    passes: int = 0


class Choice(Struct, frozen=True):
    stepping: Stepping
    role: Role
    collects: bool


class StepPlan(Struct, frozen=True):
    first: Stepping
    is_guess: bool = False
    # For each outermost loop's line, how to measure it and what it seems to be for.
    choices: Mapping[int, Choice] = {}
    # The likeliest loop in a function that the text does not show to be called.
    unreached: Stepping | None = None

    def following(self, loop_line: int | None) -> Stepping:
        """The guess that a stored cell came to."""
        for stepping in (self.first, self.unreached, *(choice.stepping for choice in self.choices.values())):
            while stepping:
                if stepping.loop_line == loop_line:
                    return stepping
                stepping = stepping.inner
        return Stepping()


def plan_steps(source: str, name: str, options: StepOptions) -> StepPlan:
    if options.function or options.by_time:
        return StepPlan(Stepping(function=options.function))
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source)
    loops = map_loops(tree)
    if (line := options.loop_line) is not None:
        if line not in (lines := loop_lines(tree)):
            advice = f"Give --loop one of {lines}" if lines else "It has none, so leave out --loop"
            raise InputError(f"{name} has no loop on line {line}. {advice}.")
        is_outermost = line not in loops.nested_lines and any(loop.line == line for loop in loops.outermost)
        return StepPlan(Stepping(line, is_nested=not is_outermost, outer_line=line if is_outermost else None))

    choices = {
        entry.loop.line: Choice(
            _descend(entry.loop, entry.loop.line, loops.nested_lines), entry.role, entry.collects
        )
        for entry in rank_loops(loops.outermost)
    }
    working = (entry.loop for entry in rank_loops(loops.unreached) if entry.role == Role.WORK)
    unreached = next((Stepping(loop.line, is_nested=True) for loop in working), None)
    first = next((choice.stepping for choice in choices.values()), unreached or Stepping())
    return StepPlan(first, is_guess=True, choices=choices, unreached=unreached)


def _descend(loop: Loop, outer_line: int, nested_lines: set[int]) -> Stepping:
    below = busiest_inner(loop)
    inner = _descend(below, outer_line, nested_lines) if below else None
    if inner and is_over_epochs(loop):
        return inner
    passes = loop.passes if loop.passes and loop.passes != ENDLESS else 0
    return Stepping(loop.line, None, loop.line in nested_lines, outer_line, inner, passes)
