"""Plans one cell, and runs its trials."""

import contextlib
import os

from leakmatrix.backends.options import Backend
from leakmatrix.backends.protocol import Setting
from leakmatrix.cases.siblings import local_modules
from leakmatrix.cases.stepping import Stepping
from leakmatrix.environments.tools import Tools
from leakmatrix.errors import ClusterError, Interrupted, LeakmatrixError
from leakmatrix.files import write_atomically
from leakmatrix.gpu.cards import Card
from leakmatrix.gpu.leases import lease
from leakmatrix.matrix.plan import Variant, why_not_applicable
from leakmatrix.matrix.request import Request
from leakmatrix.matrix.second_guess import note_on_choice, second_guess
from leakmatrix.matrix.sites import Ready
from leakmatrix.matrix.trial import TrialRunner
from leakmatrix.privacy.names import own_names
from leakmatrix.runs.folder import RunFolder
from leakmatrix.runs.records import Cell, cell_id
from leakmatrix.runs.steps import describe_step
from leakmatrix.targets.spec import Target

MOST_GUESSES = 4


def plan_cell(variant: Variant, target: Target, request: Request) -> Cell:
    case = variant.case
    return Cell(
        id=cell_id(case.name, variant.name, target.label),
        case=case.name,
        variant=variant.name,
        target=target.label,
        backend=Backend.DOCKER if request.placement.contains(case, target) else Backend.LOCAL,
        description=case.description,
        links=case.metadata.links,
        loop_line=variant.step_plan.first.loop_line,
        function=variant.step_plan.first.function,
        arguments=list(request.arguments),
        command=_command(variant, target, request),
        local_modules=local_modules(case.path, case.source),
        overrides=variant.overrides,
        environ=case.environ(variant.name),
        capacity=variant.capacity,
    )


def _command(variant: Variant, target: Target, request: Request) -> list[str]:
    case = variant.case
    path = os.path.relpath(case.path)
    words = [
        case.name if case.is_builtin else f"./{path}" if path.startswith("-") else path,
        "--on",
        target.label,
    ]
    if variant.name != "default":
        words += ["--variant", variant.name]
    for name, literal in variant.overrides.items():
        if case.variants[variant.name].get(name) != literal and not (
            variant.max_steps and name == case.metadata.steps
        ):
            words += ["--set", f"{name}={literal}"]
    if variant.capacity and variant.capacity.name != case.metadata.capacity:
        words += ["--capacity", variant.capacity.name]
    return [*words, *request.options]


def store_planned_cell(
    cell: Cell, variant: Variant, setting: Setting | LeakmatrixError, folder: RunFolder
) -> None:
    if isinstance(setting, Setting):
        cell.backend, cell.environment, cell.container = (
            setting.backend,
            setting.environment,
            setting.container,
        )
        if why := why_not_applicable(variant.case, setting.environment):
            cell.applies, cell.unmeasured_detail = False, why
        if not (lock := folder.lock(setting.environment.lock_hash)).exists():
            write_atomically(lock, setting.lock)
    elif not isinstance(setting, Interrupted):
        cell.unmeasured = "skipped" if isinstance(setting, ClusterError) else "env_failed"
        cell.unmeasured_detail = str(setting)
    if not folder.private_names.exists():
        folder.save_private_names(own_names())
    write_atomically(folder.script(cell.id), variant.source)
    folder.save_cell(cell)


def measure_cell(
    runner: TrialRunner,
    cell: Cell,
    variant: Variant,
    ready: Ready,
    trials: int,
    request: Request,
    tools: Tools,
) -> None:
    """A cell that has some of its trials gets the rest."""
    is_new = not cell.trials
    turn = lease(ready.cards, tools.cache, tools.stop) if ready.cards else contextlib.nullcontext()
    with contextlib.suppress(Interrupted), turn as card:
        if tools.stop.is_set():
            return
        stepping = (
            _first_trial(runner, cell, variant, ready, card)
            if is_new
            else variant.step_plan.following(cell.loop_line)
        )
        while sum(trial.is_as_configured for trial in cell.trials) < trials and not tools.stop.is_set():
            runner.run(cell, variant, stepping, ready.site, card)
        if is_new and variant.capacity and not tools.stop.is_set():
            # Imported here because they need numpy, which other cells do without until they have ended.
            from leakmatrix.matrix.capacities import try_small_buffers

            try_small_buffers(runner, cell, variant, stepping, ready.site, card, request.thresholds)
        if is_new and request.explain and not (cell.crossing or tools.stop.is_set()):
            from leakmatrix.matrix.explain import inspect_cell

            inspect_cell(runner, cell, variant, stepping, ready.site, card, request.thresholds)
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
