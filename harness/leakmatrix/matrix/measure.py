"""Prepares every target, then measures every cell, writing the run as it goes."""

from collections.abc import Sequence
from functools import partial

from leakmatrix.environments.tools import Tools
from leakmatrix.errors import InputError
from leakmatrix.matrix.cell import measure_cell, plan_cell, store_planned_cell
from leakmatrix.matrix.observer import Observer
from leakmatrix.matrix.parallel import in_parallel
from leakmatrix.matrix.plan import cases_of
from leakmatrix.matrix.request import Request
from leakmatrix.matrix.sites import Ready, SiteOpener
from leakmatrix.matrix.trial import TrialRunner
from leakmatrix.runs.folder import RunFolder
from leakmatrix.targets.spec import Target

BUILDS_AT_ONCE = 3


def measure(
    request: Request, targets: Sequence[Target], folder: RunFolder, tools: Tools, observer: Observer
) -> None:
    """Setting `tools.stop` ends the work early and leaves a run of what was measured."""
    cases = cases_of(request.variants)
    opener = SiteOpener(
        cases, request.adjustments, request.placement, request.cards, request.limits.memory, tools, observer
    )
    builds = [partial(opener.open, target) for target in targets]
    outcomes = in_parallel(builds, BUILDS_AT_ONCE, tools.stop)
    everything = [outcome for by_case in outcomes for outcome in by_case.values()]
    if all(isinstance(outcome, InputError) for outcome in everything):
        raise InputError("\n".join(dict.fromkeys(map(str, everything))))

    runner = TrialRunner(folder, request.limits, observer, tools.stop)
    cells, work = [], []
    for variant in request.variants:
        for target, by_case in zip(targets, outcomes, strict=True):
            outcome = by_case[variant.case.name]
            cell = plan_cell(variant, target, request)
            store_planned_cell(cell, variant, outcome, folder)
            cells.append(cell.id)
            if isinstance(outcome, Ready) and cell.applies:
                work.append(
                    partial(measure_cell, runner, cell, variant, outcome, request.repeat, request, tools)
                )
    folder.save_manifest(request.manifest(cells))
    observer.cells_planned(len(work))
    in_parallel(work, request.limits.jobs, tools.stop)
