"""Checks a guessed loop against what a trial did. Measuring the wrong loop gives a wrong verdict."""

from typing import Any

from msgspec import Struct

from leakmatrix.cases.loop_ranking import FEWEST_USEFUL_PASSES, Role
from leakmatrix.cases.stepping import Stepping, StepPlan
from leakmatrix.store.records import Status
from leakmatrix.units import KIB, MIB, format_bytes

# Other work takes over if it ran this many times longer, and long enough to tell.
LONGER = 3
TELLING_SECONDS = 0.1
TELLING_SECONDS_AFTER_LOOPS = 0.25
# Time takes over from a loop that does work only where there is enough of it to judge.
SECONDS_TO_JUDGE = 2
# A later loop also takes over if it gained the first of these, and the guess less than the second.
NOTABLE_GAIN, NO_GAIN = 4 * MIB, 256 * KIB


class SurveyedLoop(Struct, frozen=True):
    seconds: float
    # From its end to the script's.
    seconds_after: float
    # In all, and in the second half of its passes.
    gain: int
    late_gain: int


class LoopActivity(Struct, frozen=True):
    status: Status
    # None if the loop never began.
    steps: float | None
    was_shortened: bool
    # Bytes that the second half of the steps added.
    gain: float
    # By line or function, in the order in which they began: the outermost loops, and other work.
    loops: dict[int | str, SurveyedLoop]
    error: dict[str, Any] | None
    # Its work was done by then.
    crashed_at_exit: bool

    @property
    def has_failed(self) -> bool:
        return self.status in ("crashed", "skipped") and not self.crashed_at_exit

    def statements(self, plan: StepPlan) -> dict[int, SurveyedLoop]:
        return {
            line: loop for line, loop in self.loops.items() if isinstance(line, int) and line in plan.choices
        }


def better_guess(plan: StepPlan, tried: Stepping, seen: LoopActivity) -> tuple[Stepping, str] | None:
    """Something better to measure, and why."""
    if not plan.is_guess or tried.loop_line is None or seen.has_failed:
        return None
    loop = f"the loop on line {tried.loop_line}"
    # A loop in a function that only a library calls may run inside any of the others.
    loops = seen.statements(plan) if tried.outer_line else {}
    others = {line: each.seconds for line, each in loops.items()}
    own = others.pop(tried.outer_line or 0, 0)
    after = min((each.seconds_after for each in loops.values()), default=0)
    working = {line: seconds for line, seconds in others.items() if plan.choices[line].role == Role.WORK}
    busiest = max(working, key=working.__getitem__, default=None)

    if seen.steps is None:
        why = f"{loop} did not run in the main process"
        if busiest:
            return plan.choices[busiest].stepping, why
        return (Stepping(), why) if seen.status == "ok" or loops else None
    if seen.was_shortened:
        return None
    if busiest and working[busiest] > max(LONGER * own, TELLING_SECONDS):
        return plan.choices[busiest].stepping, f"{loop} took little of the time"
    if seen.steps < FEWEST_USEFUL_PASSES:
        is_long = own + sum(others.values()) + after > SECONDS_TO_JUDGE
        if tried.inner or (is_long and seen.status != "memory_limit"):
            return tried.inner or Stepping(), f"{loop} made too few passes"
    choice = plan.choices.get(tried.outer_line or 0)
    is_outlasted = after > max(LONGER * own, TELLING_SECONDS_AFTER_LOOPS)
    if choice and choice.role != Role.WORK and is_outlasted:
        return plan.unreached or Stepping(), f"{loop} only prepares the work"
    other = _other_loop_that_grows(plan, tried, seen)
    return (plan.choices[other].stepping, f"it keeps memory and {loop} does not") if other else None


def _other_loop_that_grows(plan: StepPlan, tried: Stepping, seen: LoopActivity) -> int | None:
    """Such as an evaluation after training. What an earlier loop stores for later code is set-up."""
    loops = seen.statements(plan)
    if seen.gain > NO_GAIN or tried.outer_line not in loops:
        return None
    lines = list(loops)
    place = lines.index(tried.outer_line)
    for line in [*lines[place + 1 :], *(line for line in lines[:place] if not plan.choices[line].prepares)]:
        choice = plan.choices[line]
        if choice.role == Role.WORK and not choice.collects and loops[line].late_gain > NOTABLE_GAIN:
            return line
    return None


def note_on_choice(plan: StepPlan, kept: Stepping, seen: LoopActivity) -> str | None:
    """What a user should know to judge a first guess that stood."""
    if kept.loop_line is None:
        return "the script has no loop to follow" if plan.is_guess else None
    notes = []
    if plan.is_guess and kept.outer_line not in (None, kept.loop_line):
        notes.append(f"the loop around it, on line {kept.outer_line}, makes few passes")
    if others := sorted(seen.statements(plan).keys() - {kept.outer_line} if kept.outer_line else ()):
        notes = notes or ["it seems to do the work"]
        notes.append(f"--loop can choose {' or '.join(_describe(line, seen) for line in others)} instead")
    if (choice := plan.choices.get(kept.outer_line or 0)) and choice.collects and seen.gain > NO_GAIN:
        notes = notes or ["no other runs"]
        notes.append("it collects something for later, so its growth may be intended")
    return "; ".join(notes) or None


def _describe(line: int, seen: LoopActivity) -> str:
    gain = seen.loops[line].late_gain
    return f"line {line}" + (f" (which kept at least {format_bytes(gain)})" if gain > NOTABLE_GAIN else "")
