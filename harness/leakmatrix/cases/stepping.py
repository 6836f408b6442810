"""What counts as a step of a script: a pass of a loop, a call of a function, or a second."""

import ast
import math
import warnings
from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from leakmatrix.cases.branches import rare_lines
from leakmatrix.cases.compiled import compiled_functions
from leakmatrix.cases.loop_ranking import Role, busiest_inner, is_over_epochs, prepares_later_code, rank_loops
from leakmatrix.cases.loops import Loop, LoopMap, loop_lines, map_loops
from leakmatrix.cases.names import Function, Functions, functions_by_name, qualified_names, reachable
from leakmatrix.cases.other_work import OtherWork, find_other_work
from leakmatrix.cases.passes import ENDLESS, length_constant
from leakmatrix.errors import InputError
from leakmatrix.probe.calls import own_function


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
    # How many steps the whole script makes, and the constant that says so, where its text tells.
    known_steps: int | None = None
    length_constant: str | None = None
    # Of code that runs only now and then, with whether it is periodic.
    rare_lines: Mapping[int, bool] = {}
    # A statement that is run without keeping its results, and at which the trial ends.
    drained_line: int | None = None
    # The function's calls in a pool's processes are steps too.
    counts_workers: bool = False

    @property
    def has_unmarked_end(self) -> bool:
        """Nothing says which call, or which pass of an inner loop, is the last."""
        return self.is_nested or self.function is not None


class Choice(Struct, frozen=True):
    stepping: Stepping
    role: Role
    collects: bool
    # Later code uses what it stores.
    prepares: bool


class StepPlan(Struct, frozen=True):
    first: Stepping
    is_guess: bool = False
    # For each outermost loop's line, how to measure it and what it seems to be for.
    choices: Mapping[int, Choice] = {}
    # The likeliest loop in a function that the text does not show to be called.
    unreached: Stepping | None = None
    other_work: Sequence[OtherWork] = ()

    @property
    def timed_functions(self) -> tuple[str, ...]:
        return tuple(work.function for work in self.other_work if work.function)

    def timed_lines(self, stepping: Stepping) -> tuple[int, ...]:
        """The loops that might have been measured in its place, and its own."""
        if stepping.drained_line or stepping.counts_workers:
            return ()
        own = (stepping.outer_line, stepping.loop_line) if stepping.outer_line else ()
        lines = {*own, *self.choices, *(each.drained_line for each in self.other_work)}
        # Without an outer loop, entering the measured one is no event worth a reading.
        return tuple(line for line in lines if line and (own or line != stepping.loop_line))

    def following(self, loop_line: int | None, function: str | None, *, is_other_work: bool) -> Stepping:
        """The guess that a stored cell came to."""
        guesses = [self.first, self.unreached, *(choice.stepping for choice in self.choices.values())]
        for stepping in map(stepping_of, self.other_work) if is_other_work else guesses:
            while stepping:
                if (stepping.loop_line, stepping.function) == (loop_line, function):
                    return stepping
                stepping = stepping.inner
        return Stepping()


def plan_steps(source: str, name: str, options: StepOptions) -> StepPlan:
    if options.by_time:
        return StepPlan(Stepping())
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source)
    compiled = compiled_functions(tree)
    _refuse_compiled(tree, name, options, compiled)
    if options.function:
        return StepPlan(Stepping(function=options.function))
    functions = functions_by_name(tree, compiled)
    planner = _Planner(tree, functions, map_loops(tree, functions))
    return planner.guess() if options.loop_line is None else StepPlan(planner.given(options.loop_line, name))


def _refuse_compiled(
    tree: ast.Module, name: str, options: StepOptions, compiled: Collection[Function]
) -> None:
    qualname, names = own_function(options.function, name), qualified_names(tree)
    for function in compiled:
        if options.loop_line in loop_lines(function) or (qualname and names.get(function) == qualname):
            raise InputError(
                f"{name}: {function.name} is compiled, so steps cannot be counted inside it. "
                "Choose the loop that calls it with --loop, or use --by-time."
            )


class _Planner(Struct, frozen=True):
    tree: ast.Module
    functions: Functions
    loops: LoopMap

    def guess(self) -> StepPlan:
        choices = {
            entry.loop.line: Choice(
                self._descend([entry.loop]),
                entry.role,
                entry.collects,
                prepares_later_code(
                    entry.loop.node, reachable([entry.loop.node], self.functions), entry.loop.scope, self.tree
                ),
            )
            for entry in rank_loops(self.loops.outermost)
        }
        working = (entry.loop for entry in rank_loops(self.loops.unreached) if entry.role == Role.WORK)
        unreached = next((Stepping(loop.line, is_nested=True) for loop in working), None)
        first = next((choice.stepping for choice in choices.values()), unreached or Stepping())
        return StepPlan(first, True, choices, unreached, find_other_work(self.tree, self.functions))

    def given(self, line: int, name: str) -> Stepping:
        if line not in (lines := loop_lines(self.tree)):
            for work in find_other_work(self.tree, self.functions):
                if work.line == line:
                    return stepping_of(work)
            advice = f"Give --loop one of {lines}" if lines else "It has none, so leave out --loop"
            raise InputError(f"{name} has no loop on line {line}. {advice}.")
        paths = [[loop] for loop in self.loops.outermost]
        for path in paths:
            if path[-1].line == line:
                is_outermost = len(path) == 1 and line not in self.loops.nested_lines
                stepping = self._stepping(path)
                return stepping if is_outermost or len(path) > 1 else replace(stepping, outer_line=None)
            # A loop can be reached in many ways, and one is enough.
            seen = {each[-1] for each in paths}
            paths += [[*path, inner] for inner in path[-1].inner if inner not in seen]
        return Stepping(line, is_nested=True)

    def _descend(self, path: list[Loop]) -> Stepping:
        below = busiest_inner(loop := path[-1])
        inner = self._descend([*path, below]) if below else None
        return inner if inner and is_over_epochs(loop) else replace(self._stepping(path), inner=inner)

    def _stepping(self, path: list[Loop]) -> Stepping:
        """From the outermost loop to the measured one."""
        outer, loop = path[0], path[-1]
        counts = [each.passes if each.passes and each.passes != ENDLESS else 0 for each in path]
        return Stepping(
            loop.line,
            is_nested=loop.line in self.loops.nested_lines,
            outer_line=outer.line,
            passes=counts[-1],
            known_steps=math.prod(counts) or None,
            length_constant=length_constant(outer.node, self.tree),
            rare_lines=rare_lines(outer, loop, self.functions),
        )


def stepping_of(work: OtherWork) -> Stepping:
    return Stepping(
        work.line,
        work.function and f"__main__:{work.function}",
        is_nested=work.line is not None,
        drained_line=work.drained_line,
        counts_workers=work.is_handed_over or work.function is not None,
    )
