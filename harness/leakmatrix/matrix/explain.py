"""Runs a growing cell once more, to be inspected."""

from leakmatrix.analysis.cells import judge_cell
from leakmatrix.backends.protocol import InspectionPlan, Site
from leakmatrix.cases.statements import statement_starts
from leakmatrix.cases.stepping import Stepping
from leakmatrix.gpu.cards import Card
from leakmatrix.matrix.plan import Variant
from leakmatrix.matrix.trial import TrialRunner
from leakmatrix.runs.reading import read_cell
from leakmatrix.runs.records import Cell, Thresholds

LONGEST_LOOK_SECONDS = 30
SHARE_OF_TIMEOUT = 1 / 8
TICK_SECONDS = 0.25


def inspect_cell(
    runner: TrialRunner,
    cell: Cell,
    variant: Variant,
    stepping: Stepping,
    site: Site,
    card: Card | None,
    thresholds: Thresholds,
) -> None:
    if window := judge_cell(read_cell(runner.folder, cell.id), thresholds, None).window:
        plan = InspectionPlan(
            window.first,
            window.last,
            # The hook is called as a step begins, so never after the last.
            end=window.end - (2 * TICK_SECONDS if cell.is_by_time else 1),
            tick=TICK_SECONDS if cell.is_by_time else 1,
            gauge=window.gauge,
            seconds=min(LONGEST_LOOK_SECONDS, SHARE_OF_TIMEOUT * runner.limits.timeout),
            statements=statement_starts(variant.source, stepping.loop_line),
        )
        runner.run(cell, variant, stepping, site, card, explain=plan)
