"""Prepares every target, then measures every cell, writing the run as it goes."""

import contextlib
import threading
from collections.abc import Sequence
from functools import partial

from leakmatrix.errors import InputError, LeakmatrixError
from leakmatrix.matrix.cell import plan_cell, store_planned_cell
from leakmatrix.matrix.observer import Observer
from leakmatrix.matrix.parallel import in_parallel
from leakmatrix.matrix.plan import Variant, cases_of
from leakmatrix.matrix.request import Request
from leakmatrix.matrix.venue import Opened, Venue
from leakmatrix.runs.folder import RunFolder
from leakmatrix.runs.records import Cell
from leakmatrix.targets.spec import Target


def measure(
    request: Request,
    targets: Sequence[Target],
    folder: RunFolder,
    venue: Venue,
    observer: Observer,
    stop: threading.Event,
) -> None:
    """Setting `stop` ends the work early and leaves a run of what was measured."""

    def measure_one(cell: Cell, variant: Variant, opened: Opened) -> None:
        try:
            opened.measure(cell, variant, request.repeat)
        except LeakmatrixError as error:
            store_planned_cell(cell, variant, error, folder)

    with contextlib.ExitStack() as stack:
        openings = [venue.open(target, request.adjustments, cases_of(request.variants)) for target in targets]
        outcomes = in_parallel(
            [partial(stack.enter_context, each) for each in openings], venue.builds_at_once, stop
        )
        everything = [outcome for by_case in outcomes for outcome in by_case.values()]
        if all(isinstance(outcome, InputError) for outcome in everything):
            raise InputError("\n".join(dict.fromkeys(map(str, everything))))

        cells, work = [], []
        for variant in request.variants:
            for target, by_case in zip(targets, outcomes, strict=True):
                outcome = by_case[variant.case.name]
                cell = plan_cell(variant, target, request)
                store_planned_cell(
                    cell, variant, outcome.setting if isinstance(outcome, Opened) else outcome, folder
                )
                cells.append(cell.id)
                if isinstance(outcome, Opened) and cell.applies:
                    work.append(partial(measure_one, cell, variant, outcome))
        folder.save_manifest(request.manifest(cells))
        observer.cells_planned(len(work))
        in_parallel(work, request.limits.jobs, stop)
