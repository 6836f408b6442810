"""Runs a growing cell once more, to be inspected."""

from leakmatrix.analysis.cells import judge_cell
from leakmatrix.cases.statements import statement_starts
from leakmatrix.cases.stepping import Stepping
from leakmatrix.execution.runner import InspectionPlan
from leakmatrix.execution.trial import TrialRunner

TICK_SECONDS = 0.25


def inspect_cell(runner: TrialRunner, stepping: Stepping) -> None:
    cell, spec = runner.cell, runner.executor.plan.spec
    if window := judge_cell(runner.load(), spec.trickle_line, None).window:
        plan = InspectionPlan(
            window.first,
            window.last,
            # The hook is called as a step begins, so never after the last.
            end=window.end - (2 * TICK_SECONDS if cell.is_by_time else 1),
            tick=TICK_SECONDS if cell.is_by_time else 1,
            gauge=window.gauge,
            statements=statement_starts(runner.variant.source, stepping.loop_line),
        )
        runner.run(stepping, explain=plan)
