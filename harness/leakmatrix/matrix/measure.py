"""Prepares every target, then measures every cell, writing the run as it goes."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

from leakmatrix import __version__
from leakmatrix.backends.options import Backend
from leakmatrix.cases.stepping import Stepping
from leakmatrix.environments.tools import Tools
from leakmatrix.errors import InputError, Interrupted, LeakmatrixError
from leakmatrix.files import write_atomically
from leakmatrix.gpu.cards import Card
from leakmatrix.gpu.leases import lease
from leakmatrix.matrix.card_choice import Cards
from leakmatrix.matrix.limits import Limits
from leakmatrix.matrix.observer import Observer
from leakmatrix.matrix.placement import Placement
from leakmatrix.matrix.plan import Variant, cases_of, why_not_applicable
from leakmatrix.matrix.second_guess import note_on_choice, second_guess
from leakmatrix.matrix.sites import Ready, SiteOpener
from leakmatrix.matrix.trial import TrialRunner
from leakmatrix.runs.folder import RunFolder
from leakmatrix.runs.records import Cell, Manifest, Thresholds, cell_id
from leakmatrix.runs.steps import describe_step
from leakmatrix.targets.spec import Adjustments, Target

BUILDS_AT_ONCE = 3
MOST_GUESSES = 4

Result = TypeVar("Result")


@dataclass(frozen=True)
class Request:
    variants: Sequence[Variant]
    targets: Sequence[Target]
    adjustments: Adjustments
    arguments: Sequence[str]
    placement: Placement
    cards: Cards | None
    limits: Limits
    repeat: int
    thresholds: Thresholds
    budget: int | None


def measure(request: Request, folder: RunFolder, tools: Tools, observer: Observer) -> None:
    """Setting `tools.stop` ends the work early and leaves a run of what was measured."""
    cases = cases_of(request.variants)
    for case in cases:
        if case.left_out:
            commands = "; ".join(case.left_out)[:300]
            observer.notice(
                f"{case.name}: these IPython commands are left out: {commands}. Add packages with --with."
            )
    opener = SiteOpener(
        cases, request.adjustments, request.placement, request.cards, request.limits.memory, tools, observer
    )
    builds = [partial(opener.open, target) for target in request.targets]
    outcomes = _in_parallel(builds, BUILDS_AT_ONCE, tools.stop)
    everything = [outcome for by_case in outcomes for outcome in by_case.values()]
    if all(isinstance(outcome, InputError) for outcome in everything):
        raise InputError("\n".join(dict.fromkeys(map(str, everything))))

    runner = TrialRunner(folder, request.limits, observer, tools.stop)
    cells, work = [], []
    for variant in request.variants:
        for target, by_case in zip(request.targets, outcomes, strict=True):
            outcome = by_case[variant.case.name]
            cell = _store_planned_cell(folder, variant, target, outcome, request)
            cells.append(cell.id)
            if isinstance(outcome, Ready) and cell.applies:
                work.append(partial(_measure_cell, runner, cell, variant, outcome, request, tools))
    now = datetime.now(UTC)
    folder.save_manifest(
        Manifest(
            leakmatrix=__version__,
            created=now,
            thresholds=request.thresholds,
            budget=request.budget,
            cells=cells,
        )
    )
    observer.cells_planned(len(work))
    _in_parallel(work, request.limits.jobs, tools.stop)


def _in_parallel(tasks: Iterable[Callable[[], Result]], workers: int, stop: threading.Event) -> list[Result]:
    with ThreadPoolExecutor(workers) as pool:
        futures = [pool.submit(task) for task in tasks]
        # A case's own failures are results. What is raised, such as a full disk, would hit the rest too.
        if any(future.exception() for future in wait(futures, return_when=FIRST_EXCEPTION).done):
            stop.set()
    return [future.result() for future in futures]


def _store_planned_cell(
    folder: RunFolder,
    variant: Variant,
    target: Target,
    outcome: Ready | LeakmatrixError,
    request: Request,
) -> Cell:
    case = variant.case
    cell = Cell(
        id=cell_id(case.name, variant.name, target.label),
        case=case.name,
        variant=variant.name,
        target=target.label,
        backend=Backend.DOCKER if (case.name, target.label) in request.placement.contained else Backend.LOCAL,
        description=case.description,
        links=case.metadata.links,
        loop_line=variant.step_plan.first.loop_line,
        function=variant.step_plan.first.function,
        arguments=list(request.arguments),
        overrides=variant.overrides,
        environ=case.environ(variant.name),
        capacity=variant.capacity,
    )
    if isinstance(outcome, Ready):
        setting = outcome.site.setting
        cell.backend, cell.environment, cell.container = (
            setting.backend,
            setting.environment,
            setting.container,
        )
        if why := why_not_applicable(case, setting.environment):
            cell.applies, cell.unmeasured_detail = False, why
        if not (lock := folder.lock(setting.environment.lock_hash)).exists():
            write_atomically(lock, setting.lock)
    elif not isinstance(outcome, Interrupted):
        cell.unmeasured, cell.unmeasured_detail = "env_failed", str(outcome)
    write_atomically(folder.script(cell.id), variant.source)
    folder.save_cell(cell)
    return cell


def _measure_cell(
    runner: TrialRunner, cell: Cell, variant: Variant, ready: Ready, request: Request, tools: Tools
) -> None:
    turn = lease(ready.cards, tools.cache, tools.stop) if ready.cards else contextlib.nullcontext()
    with contextlib.suppress(Interrupted), turn as card:
        if tools.stop.is_set():
            return
        stepping = _first_trial(runner, cell, variant, ready, card)
        while len(cell.trials) < request.repeat and not tools.stop.is_set():
            runner.run(cell, variant, stepping, ready.site, card)
        if variant.capacity and not tools.stop.is_set():
            # Imported here because it needs numpy, which other cells do without until they have ended.
            from leakmatrix.matrix.capacities import try_small_buffers

            try_small_buffers(runner, cell, variant, stepping, ready.site, card, request.thresholds)
    if cell.trials:
        runner.observer.cell_finished(cell)


def _first_trial(
    runner: TrialRunner, cell: Cell, variant: Variant, ready: Ready, card: Card | None
) -> Stepping:
    """Starts again, in place of a trial that measured the wrong loop."""
    plan = variant.step_plan
    tried = [plan.first]
    while True:
        stepping = tried[-1]
        cell.is_nested = stepping.is_nested or stepping.function is not None
        seen = runner.run(cell, variant, stepping, ready.site, card)
        better = second_guess(plan, stepping, seen)
        if better is None or better[0] in tried or len(tried) == MOST_GUESSES or runner.stop.is_set():
            cell.step_note = cell.step_note or note_on_choice(plan, stepping, seen)
            runner.folder.save_cell(cell)
            if not variant.case.is_builtin:
                runner.observer.step_chosen(cell, describe_step(cell, variant.source))
            return stepping
        tried.append(better[0])
        cell.first_loop_line = plan.first.loop_line
        cell.loop_line, cell.step_note, cell.trials = better[0].loop_line, better[1], []
        runner.observer.notice(f"{cell.case}: starting again, because {better[1]}.")
