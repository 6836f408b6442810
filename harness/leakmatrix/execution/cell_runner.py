"""Runs a cell's trials on this machine: the measurements, then small buffers, then an inspection."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from leakmatrix.cases.stepping import Stepping
from leakmatrix.errors import Interrupted
from leakmatrix.execution.executor import Executor
from leakmatrix.execution.gpu.cards import Card
from leakmatrix.execution.gpu.leases import lease
from leakmatrix.execution.loop_check import better_guess, note_on_choice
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
            stepping = _first_trial(runner) if is_new else variant.step_plan.following(cell.loop_line)
            while sum(trial.is_as_configured for trial in cell.trials) < trials:
                runner.run(stepping)
            # These two need numpy, which a cluster's worker otherwise does without.
            if is_new and variant.capacity:
                from leakmatrix.execution.capacities import try_small_buffers

                try_small_buffers(runner, stepping)
            if is_new and self.executor.plan.spec.explain and not cell.crossing:
                from leakmatrix.execution.explain import inspect_cell

                inspect_cell(runner, stepping)
        if cell.trials:
            self.executor.observer.cell_finished(cell)


def _first_trial(runner: TrialRunner) -> Stepping:
    """Starts again, in place of a trial that measured the wrong loop."""
    cell, variant, executor = runner.cell, runner.variant, runner.executor
    plan = variant.step_plan
    tried = [plan.first]
    while True:
        stepping = tried[-1]
        cell.is_nested = stepping.is_nested or stepping.function is not None
        seen = runner.run(stepping)
        better = better_guess(plan, stepping, seen)
        if better is None or better[0] in tried or len(tried) == MOST_GUESSES or executor.tools.stop.is_set():
            cell.step_note = cell.step_note or note_on_choice(plan, stepping, seen)
            executor.folder.save_cell(cell)
            if not variant.case.is_builtin:
                executor.observer.step_chosen(cell, variant.source)
            return stepping
        tried.append(better[0])
        cell.first_loop_line = plan.first.loop_line
        cell.loop_line, cell.step_note, cell.trials = better[0].loop_line, better[1], []
        executor.observer.notice(f"{cell.case}: starting again, because {better[1]}.")
