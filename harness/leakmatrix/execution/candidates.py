"""Trials that may take the first one's place: of other work, of a longer loop, or from outside."""

from msgspec.structs import replace

from leakmatrix.analysis.cells import judge_cell
from leakmatrix.analysis.judgement import Judgement
from leakmatrix.analysis.signals import signal
from leakmatrix.cases.stepping import Stepping
from leakmatrix.execution.loop_check import LONGER, NOTABLE_GAIN, LoopActivity
from leakmatrix.execution.trial import TrialRunner
from leakmatrix.store.records import StoredCell
from leakmatrix.units import KIB

MOST_CHECKS = 3
# A statement that gained less than this is not worth a trial.
SMALLEST_GAIN = 512 * KIB
# Growth is a leak, and no backlog or list of results, if this share of it outlasts the statement.
KEPT_SHARE = 1 / 2
# Code after the loop is sampled by time if it lasts this long.
SECONDS_TO_JUDGE = 1
LENGTHENING, MOST_LENGTHENINGS = 4, 3
# More steps would not answer these.
NOT_FOR_LACK_OF_STEPS = {
    "gpu_unused", "gpu_unread", "gpu_shared", "gpu_pool_hides_growth", "kept_after_steps", "garbage_waits",
}  # fmt: skip
# The script would meet these with or without the probe.
OWN_ERRORS = {"ModuleNotFoundError", "SyntaxError"}


def _judge(runner: TrialRunner, stored: StoredCell) -> Judgement | None:
    return judge_cell(stored, runner.executor.plan.spec.trickle_line, None).judgement


def _as_only_trial(runner: TrialRunner, stepping: Stepping) -> StoredCell:
    """The cell as it would be with the candidate for its measurement."""
    stored = runner.load()
    record = replace(
        stored.record,
        trials=[replace(stored.record.trials[-1], role="measurement")],
        loop_line=stepping.loop_line,
        function=stepping.function,
        is_nested=stepping.is_nested or stepping.function is not None,
    )
    return replace(stored, record=record, curves=stored.curves[-1:], logs=stored.logs[-1:])


def _adopt(runner: TrialRunner, stepping: Stepping, note: str) -> None:
    cell = runner.cell
    if not cell.function:
        cell.first_loop_line = runner.variant.step_plan.first.loop_line
        cell.began_by_time = cell.first_loop_line is None
    cell.loop_line, cell.function, cell.step_note = stepping.loop_line, stepping.function, note
    cell.is_nested = stepping.is_nested or stepping.function is not None
    runner.adopt_candidate()


def look_for_other_work(runner: TrialRunner, stepping: Stepping, seen: LoopActivity) -> bool:
    """Measures where else the memory went. Returns whether that took the first trial's place."""
    plan = runner.variant.step_plan
    if not plan.is_guess or not (plan.other_work or stepping.outer_line):
        return False
    stored = runner.load()
    first = _judge(runner, stored)
    if first and first.verdict == "leak" and stepping.loop_line:
        return False
    is_open = not (first and first.is_settled and stepping.loop_line)
    for work in _worth_a_trial(runner, stored, stepping, seen, is_open)[:MOST_CHECKS]:
        runner.executor.observer.notice(f"{runner.cell.case}: running it again, to measure {_name(work)}.")
        has_failed = runner.run(work, role="candidate").has_failed
        candidate = _as_only_trial(runner, work)
        found = None if has_failed else _judge(runner, candidate)
        if found and found.verdict == "leak" and _outlasts_its_work(candidate, found, work):
            _adopt(runner, work, "memory grows there, and is kept" + _without_results(work))
            return True
        if found and found.is_settled and is_open and _is_the_whole_story(candidate, work, seen, first):
            _adopt(runner, work, "it does the work" + _without_results(work))
            return True
        runner.discard_candidate()
    return _sample_what_follows(runner, stepping, seen, first)


def _name(work: Stepping) -> str:
    return f"the calls of {work.function}" if work.function else f"line {work.loop_line}"


def _without_results(work: Stepping) -> str:
    return f"; line {work.drained_line} was run without keeping its results" if work.drained_line else ""


def _worth_a_trial(
    runner: TrialRunner, stored: StoredCell, stepping: Stepping, seen: LoopActivity, is_open: bool
) -> list[Stepping]:
    """The largest gain first."""
    curve = stored.curves[0]
    in_workers = 0 if curve.is_empty else curve.children_anon_bytes.max()
    gains = []
    for work in runner.variant.step_plan.other_work:
        loop = seen.loops.get(work.drained_line or 0)
        gain = loop.gain if loop else 0 if work.drained_line else in_workers
        is_busiest = loop and all(
            loop.seconds >= LONGER * other.seconds for other in seen.loops.values() if other is not loop
        )
        if gain > SMALLEST_GAIN or (is_open and is_busiest and not stepping.loop_line):
            gains.append((gain, work))
    return [work for _, work in sorted(gains, key=lambda entry: -entry[0])]


def _outlasts_its_work(candidate: StoredCell, found: Judgement, work: Stepping) -> bool:
    if work.function is None or "children" in found.kinds or found.count_rates:
        return True
    curve, ends = (
        candidate.curves[0],
        [each for each in candidate.record.trials[0].readings if each.place == "end"],
    )
    kept = ends[0].held_bytes - signal(curve, "anonymous_memory").values[1] if ends else 0
    return bool(kept > KEPT_SHARE * (found.rate or 0) * found.steps)


def _is_the_whole_story(
    candidate: StoredCell, work: Stepping, seen: LoopActivity, first: Judgement | None
) -> bool:
    """A clean statement speaks for the script only if its results, and all that follows it, are slight."""
    loop = seen.loops.get(work.drained_line or 0)
    if loop is None or (first and first.is_settled):
        return False
    held = signal(candidate.curves[0], "anonymous_memory").values
    others = (each.gain for each in seen.loops.values() if each is not loop)
    is_last = loop.seconds_after < max(loop.seconds / LONGER, 0.05)
    return is_last and max([loop.gain - (held[-1] - held[0]), *others]) < NOTABLE_GAIN + held[-1] / 10


def _sample_what_follows(
    runner: TrialRunner, stepping: Stepping, seen: LoopActivity, first: Judgement | None
) -> bool:
    """Such as a library's own loop, after one of the script's."""
    loop = seen.loops.get(stepping.outer_line or 0)
    if not (first and first.rule == "kept_after_steps" and loop and loop.seconds_after > SECONDS_TO_JUDGE):
        return False
    why = f"memory grows after the loop on line {stepping.loop_line}"
    runner.executor.observer.notice(f"{runner.cell.case}: starting again, because {why}.")
    has_failed = runner.run(Stepping(), role="candidate").has_failed
    found = None if has_failed else _judge(runner, _as_only_trial(runner, Stepping()))
    if found and found.verdict != "inconclusive":
        _adopt(runner, Stepping(), why)
        return True
    runner.discard_candidate()
    return False


def run_longer(runner: TrialRunner, stepping: Stepping) -> None:
    """Where the verdict asks for more steps, and the loop's length is ours to set."""
    cell, variant, spec = runner.cell, runner.variant, runner.executor.plan.spec
    declared = variant.case.metadata.steps
    name = declared or stepping.length_constant
    if not name or variant.max_steps or any(text.partition("=")[0].strip() == name for text in spec.set):
        return
    length = variant.whole_number(name)
    seconds_left = cell.trials[0].timeout
    for _ in range(MOST_LENGTHENINGS):
        trial = cell.trials[0]
        seconds_left -= trial.seconds or 0
        if not length or trial.status != "ok" or LENGTHENING * (trial.seconds or 0) > seconds_left:
            return
        found = _judge(runner, runner.load())
        # A loop of a few passes is no training loop, unless its author says so.
        if not (found and _wants_more_steps(found)) or (found.rule == "too_few_samples" and not declared):
            return
        length *= LENGTHENING
        runner.executor.observer.notice(
            f"{cell.case}: running it again with {name} = {length}, to settle it."
        )
        longer = replace(runner, variant=variant.changed({name: str(length)}, None))
        if longer.run(replace(stepping, known_steps=None), role="candidate").status != "ok":
            runner.discard_candidate()
            return
        runner.adopt_candidate()


def _wants_more_steps(found: Judgement) -> bool:
    is_only_fragmentation = found.verdict == "leak" and found.kinds == ["fragmentation"]
    return is_only_fragmentation or (
        found.verdict == "inconclusive" and found.rule not in NOT_FOR_LACK_OF_STEPS
    )


def measure_from_outside(runner: TrialRunner, stepping: Stepping, seen: LoopActivity) -> None:
    """If the script fails only under the probe."""
    cell, error = runner.cell, seen.error or {}
    trial = cell.trials[0]
    is_own = error.get("type") in OWN_ERRORS or error.get("is_about_step") or trial.exit_code is None
    if trial.status != "crashed" or is_own or runner.variant.case.is_builtin:
        return
    if (found := _judge(runner, runner.load())) and found.verdict == "leak":
        return
    runner.executor.observer.notice(f"{cell.case}: it failed, so it is run once more without the probe.")
    # Its steps are seconds.
    bare = replace(runner, variant=replace(runner.variant, max_steps=None), is_bare=True)
    if bare.run(Stepping(), role="candidate").has_failed:
        runner.discard_candidate()
        return
    # It may only have needed a second try, such as for a file that the first one left.
    fails_again = runner.run(stepping, role="candidate").has_failed
    runner.discard_candidate()
    if fails_again:
        cell.is_from_outside = True
        _adopt(runner, Stepping(), "the script fails only under leakmatrix's probe, which is our fault")
    else:
        runner.discard_candidate()
