"""Checks a guessed loop against what a trial did. Measuring the wrong loop gives a wrong verdict."""

from dataclasses import dataclass

from leakmatrix.cases.loop_ranking import FEWEST_USEFUL_PASSES, Role
from leakmatrix.cases.stepping import Stepping, StepPlan
from leakmatrix.runs.records import Status

# Another loop takes over if it ran this many times longer, and long enough to tell.
LONGER = 3
TELLING_SECONDS = 0.1
# Time takes over from a loop only where there is enough of it to judge.
LONGER_THAN_SET_UP = 10
SECONDS_TO_JUDGE = 2


@dataclass(frozen=True)
class Evidence:
    status: Status
    # None if the loop never began.
    steps: float | None
    was_shortened: bool
    loop_seconds: dict[int, float]
    seconds_after_loops: float


def second_guess(plan: StepPlan, tried: Stepping, seen: Evidence) -> tuple[Stepping, str] | None:
    """Something better to measure, and why."""
    if not plan.is_guess or tried.loop_line is None or seen.status in ("crashed", "skipped"):
        return None
    loop = f"the loop on line {tried.loop_line}"
    own = seen.loop_seconds.get(tried.outer_line or 0, 0)
    others = {line: seconds for line, seconds in seen.loop_seconds.items() if line != tried.outer_line}
    working = {line: seconds for line, seconds in others.items() if plan.choices[line][1] == Role.WORK}
    busiest = max(working, key=working.__getitem__, default=None)

    if seen.steps is None:
        why = f"{loop} did not run in the main process"
        if busiest:
            return plan.choices[busiest][0], why
        return (Stepping(), why) if seen.status == "ok" or seen.loop_seconds else None
    if seen.was_shortened:
        return None
    if busiest and working[busiest] > max(LONGER * own, TELLING_SECONDS):
        return plan.choices[busiest][0], f"{loop} took little of the time"
    elsewhere = seen.seconds_after_loops + sum(others.values())
    if seen.steps < FEWEST_USEFUL_PASSES:
        why = f"{loop} made too few passes"
        if tried.inner:
            return tried.inner, why
        if seen.status != "memory_limit" and own + elsewhere > SECONDS_TO_JUDGE:
            return Stepping(), why
    is_work = _role(plan, tried) == Role.WORK
    if not is_work and seen.seconds_after_loops > max(LONGER_THAN_SET_UP * own, SECONDS_TO_JUDGE):
        return Stepping(), f"{loop} only prepares the work"
    return None


def _role(plan: StepPlan, stepping: Stepping) -> Role:
    choice = plan.choices.get(stepping.outer_line or 0)
    return choice[1] if choice else Role.WORK


def note_on_choice(plan: StepPlan, kept: Stepping, seen: Evidence) -> str | None:
    """What a user should know to judge a first guess that stood."""
    if kept.loop_line is None:
        return "the script has no loop to follow" if plan.is_guess else None
    if _role(plan, kept) == Role.SET_UP:
        return "no other does more; what it collects is used later, so its growth may be intended"
    if kept.outer_line not in (None, kept.loop_line):
        return f"the loop around it, on line {kept.outer_line}, makes few passes"
    if others := sorted(seen.loop_seconds.keys() - {kept.outer_line}):
        lines = f"line{'s' * (len(others) > 1)} {', '.join(map(str, others))}"
        return f"it seems to do the work; --loop can choose {lines} instead"
    return None
