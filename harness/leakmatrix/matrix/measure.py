"""Prepares every target, then measures every cell, writing the run as it goes."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

from leakmatrix import __version__
from leakmatrix.backends import local
from leakmatrix.environments.cache import Cache
from leakmatrix.environments.prepare import Prepared, prepare
from leakmatrix.environments.tools import Tools
from leakmatrix.errors import InputError, Interrupted, LeakmatrixError, SetupError, describe_os_error
from leakmatrix.files import write_atomically
from leakmatrix.host import describe_host
from leakmatrix.matrix.limits import Limits
from leakmatrix.matrix.observer import Observer
from leakmatrix.matrix.plan import Variant, why_not_applicable
from leakmatrix.matrix.trial import TrialRunner
from leakmatrix.runs.folder import RunFolder
from leakmatrix.runs.records import Cell, Manifest, Thresholds, cell_id
from leakmatrix.targets.index_settings import IndexSettings
from leakmatrix.targets.spec import Adjustments, Target

BUILDS_AT_ONCE = 3

Result = TypeVar("Result")


@dataclass(frozen=True)
class Request:
    variants: Sequence[Variant]
    targets: Sequence[Target]
    adjustments: Adjustments
    limits: Limits
    repeat: int
    thresholds: Thresholds


def measure(request: Request, folder: RunFolder, observer: Observer, stop: threading.Event) -> None:
    """Setting `stop` ends the work early and leaves a run of what was measured."""
    tools = Tools(Cache(), IndexSettings.load(), stop)
    with tools.cache.in_use():
        builds = [
            partial(_prepare, target, request.adjustments, tools, observer) for target in request.targets
        ]
        outcomes = _in_parallel(builds, BUILDS_AT_ONCE, stop)
        if all(isinstance(outcome, InputError) for outcome in outcomes):
            raise InputError("\n".join(dict.fromkeys(map(str, outcomes))))

        runner = TrialRunner(folder, request.limits, describe_host(), observer, stop)
        cells, work = [], []
        for variant in request.variants:
            for target, outcome in zip(request.targets, outcomes, strict=True):
                cell = _store_planned_cell(folder, variant, target, outcome)
                cells.append(cell.id)
                if isinstance(outcome, Prepared) and not why_not_applicable(
                    variant.case, outcome.environment
                ):
                    work.append(partial(_measure_cell, runner, cell, variant, outcome, request.repeat))
        now = datetime.now(UTC)
        folder.save_manifest(
            Manifest(leakmatrix=__version__, created=now, thresholds=request.thresholds, cells=cells)
        )
        observer.cells_planned(len(work))
        _in_parallel(work, request.limits.jobs, stop)


def _in_parallel(tasks: Iterable[Callable[[], Result]], workers: int, stop: threading.Event) -> list[Result]:
    with ThreadPoolExecutor(workers) as pool:
        futures = [pool.submit(task) for task in tasks]
        # A case's own failures are results. What is raised, such as a full disk, would hit the rest too.
        if any(future.exception() for future in wait(futures, return_when=FIRST_EXCEPTION).done):
            stop.set()
    return [future.result() for future in futures]


def _prepare(
    target: Target, adjustments: Adjustments, tools: Tools, observer: Observer
) -> Prepared | LeakmatrixError:
    try:
        if tools.stop.is_set():
            raise Interrupted
        prepared = prepare(target, adjustments, tools, partial(observer.target_working, target.label))
    except (LeakmatrixError, OSError) as error:
        observer.target_failed(target.label)
        return SetupError(describe_os_error(error)) if isinstance(error, OSError) else error
    observer.target_ready(target.label, prepared.environment)
    return prepared


def _store_planned_cell(
    folder: RunFolder, variant: Variant, target: Target, outcome: Prepared | LeakmatrixError
) -> Cell:
    case = variant.case
    cell = Cell(
        id=cell_id(case.name, variant.name, target.label),
        case=case.name,
        variant=variant.name,
        target=target.label,
        backend=local.NAME,
        description=case.description,
        links=case.metadata.links,
        loop_line=case.loop_line,
        overrides=variant.overrides,
    )
    if isinstance(outcome, Prepared):
        cell.environment = outcome.environment
        cell.unmeasured_detail = why_not_applicable(case, outcome.environment) or cell.unmeasured_detail
        if not (lock := folder.lock(outcome.environment.lock_hash)).exists():
            write_atomically(lock, outcome.lock)
    elif not isinstance(outcome, Interrupted):
        cell.unmeasured, cell.unmeasured_detail = "env_failed", str(outcome)
    write_atomically(folder.script(cell.id), variant.source)
    folder.save_cell(cell)
    return cell


def _measure_cell(runner: TrialRunner, cell: Cell, variant: Variant, prepared: Prepared, repeat: int) -> None:
    while len(cell.trials) < repeat and not runner.stop.is_set():
        runner.run(cell, variant, prepared)
    if cell.trials:
        runner.observer.cell_finished(cell)
