"""Runs a cell's trials on this machine: the measurement and its repeats, then those that look into it."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from leakmatrix.cases.stepping import Stepping
from leakmatrix.errors import Interrupted
from leakmatrix.execution.executor import Executor
from leakmatrix.execution.gpu.cards import Card
from leakmatrix.execution.gpu.leases import lease
from leakmatrix.execution.loop_check import LoopActivity, better_guess, note_on_choice
from leakmatrix.execution.runner import Runner, RunnerInfo
from leakmatrix.execution.trial import TrialRunner
from leakmatrix.execution.variants import Variant
from leakmatrix.store.records import Cell

MOST_GUESSES = 4


class LocalCellRunner(Struct, frozen=True):
    executor: Executor
    runner: Runner
    # Empty without --gpu.
    cards: Sequence[Card]
    # Where the environment lies, if we built it.
    built: Path | None

    @property
    def info(self) -> RunnerInfo:
        return self.runner.info

    def measure(self, cell: Cell, variant: Variant, trials: int) -> None:
        """A cell that has some of its trials gets the rest."""
        tools, is_new = self.executor.tools, not cell.trials
        turn = lease(self.cards, tools.cache, tools.stop) if self.cards else contextlib.nullcontext()
        with contextlib.suppress(Interrupted), turn as card:
            runner = TrialRunner(self.executor, self.runner, card, cell, variant)
            if is_new:
                _first_trial(runner)
            runner, stepping = _as_first_measured(runner)
            while sum(trial.is_as_configured for trial in cell.trials) < trials:
                runner.run(stepping)
            # These need numpy, which a cluster's worker does without until it has a cell to judge.
            if is_new and variant.capacity:
                from leakmatrix.execution.capacities import try_small_buffers

                try_small_buffers(runner, stepping)
            elif is_new and not cell.is_from_outside:
                from leakmatrix.execution.plain_trials import try_without_us

                try_without_us(runner, stepping)
            if is_new and self.executor.plan.spec.explain and not (cell.crossing or cell.is_from_outside):
                from leakmatrix.execution.explain import inspect_cell

                inspect_cell(runner, stepping)
        if cell.trials:
            self.executor.observer.cell_finished(cell)


def _as_first_measured(runner: TrialRunner) -> tuple[TrialRunner, Stepping]:
    cell, variant = runner.cell, runner.variant
    stepping = variant.step_plan.following(cell.loop_line, cell.function, is_other_work=cell.is_other_work)
    first = cell.trials[0]
    variant = variant.changed(first.overrides, first.max_steps)
    return replace(runner, variant=variant, is_bare=cell.is_from_outside), stepping


def _first_trial(runner: TrialRunner) -> None:
    from leakmatrix.execution.candidates import measure_from_outside, run_longer
    from leakmatrix.execution.other_work import look_for_other_work

    cell, variant = runner.cell, runner.variant
    stepping, seen = _guess_loop(runner)
    if seen.has_failed:
        measure_from_outside(runner, stepping, seen)
    elif not (variant.capacity or look_for_other_work(runner, stepping, seen)):
        run_longer(runner, stepping)
    if not variant.case.is_builtin:
        runner.executor.observer.step_chosen(cell, variant.source)


def _guess_loop(runner: TrialRunner) -> tuple[Stepping, LoopActivity]:
    """Starts again, in place of a trial that measured the wrong loop."""
    cell, executor, plan = runner.cell, runner.executor, runner.variant.step_plan
    tried = [plan.first]
    while True:
        stepping = tried[-1]
        cell.is_nested = stepping.has_unmarked_end
        seen = runner.run(stepping)
        better = better_guess(plan, stepping, seen)
        if better is None or better[0] in tried or len(tried) == MOST_GUESSES or executor.tools.stop.is_set():
            cell.step_note = cell.step_note or note_on_choice(plan, stepping, seen)
            executor.folder.save_cell(cell)
            return stepping, seen
        tried.append(better[0])
        cell.first_loop_line = plan.first.loop_line
        cell.loop_line, cell.step_note, cell.trials = better[0].loop_line, better[1], []
        executor.observer.notice(f"{cell.case}: starting again, because {better[1]}.")
