"""`leakmatrix run`."""

import importlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from leakmatrix.backends.options import Backend, DockerOptions
from leakmatrix.cli import options
from leakmatrix.cli.exits import Exit, signals_as_stop
from leakmatrix.errors import InputError
from leakmatrix.matrix.limits import DEFAULT_TIMEOUT, choose_limits, refuse_unusable_limits
from leakmatrix.units import parse_size

SCRIPT_ARGUMENTS = "leakmatrix.script_arguments"


class RunCommand(TyperCommand):
    """What follows `--` is the script's."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta[SCRIPT_ARGUMENTS] = args[split + 1 :]
        return super().parse_args(ctx, args[:split])


@dataclass
class RunResult:
    """Filled in for a caller that passes it as the context's object."""

    status: Exit = Exit.MEASURED
    by_target: dict[str, Exit] = field(default_factory=dict)
    summary: Path | None = None


def run(
    context: typer.Context,
    cases: Annotated[
        list[str],
        Argument(metavar="CASE...", help="A built-in case's name, or the path of a script or notebook."),
    ],
    on: Annotated[
        list[str],
        Option(
            metavar="TARGET",
            help="tf-2.3, torch-1.7, NAME==VERSION, image:NAME:TAG, an interpreter or current. Repeatable.",
        ),
    ],
    requirements: Annotated[
        list[str] | None, Option("--with", metavar="REQUIREMENT", help="An extra package. Repeatable.")
    ] = None,
    python: Annotated[str | None, Option(metavar="X.Y", help="Use this Python.")] = None,
    as_of: Annotated[
        str | None, Option(metavar="YYYY-MM-DD", help="Resolve packages as of this day.")
    ] = None,
    variants: Annotated[
        list[str] | None, Option("--variant", metavar="NAME", help="A variant, or all. Repeatable.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="Change a top-level constant. Repeatable."),
    ] = None,
    loop: Annotated[
        int | None, Option(metavar="LINE", help="The loop to measure, in place of the one found.")
    ] = None,
    step: Annotated[
        str | None, Option(metavar="MODULE:QUALNAME", help="Count each call of this function as a step.")
    ] = None,
    by_time: Annotated[
        bool, Option("--by-time", help="Sample by time, and count a second as a step.")
    ] = False,
    steps: Annotated[int | None, Option(min=1, metavar="N", help="Steps per cell.")] = None,
    repeat: Annotated[int, Option(min=1, metavar="N", help="Trials per cell.")] = 1,
    jobs: Annotated[int | None, Option(min=1, metavar="N", help="Cells at once.")] = None,
    backend: Annotated[Backend, Option(envvar="LEAKMATRIX_BACKEND", help="Where cells run.")] = Backend.AUTO,
    base_image: Annotated[
        str | None, Option(metavar="IMAGE", help="The image that environments are added to.")
    ] = None,
    includes: Annotated[
        list[Path] | None,
        Option("--include", metavar="PATH", help="A file or folder to copy into containers. Repeatable."),
    ] = None,
    network: Annotated[bool, Option("--network", help="Give containers a network.")] = False,
    gpu: Annotated[bool, Option("--gpu", help="Give each cell a GPU, and measure its memory too.")] = False,
    gpu_devices: Annotated[
        list[str] | None,
        Option("--gpu-device", metavar="INDEX|UUID", help="A GPU to use; implies --gpu. Repeatable."),
    ] = None,
    memory_limit: Annotated[
        str | None,
        Option(metavar="SIZE", help="Per trial. By default 4GiB, 8GiB with --gpu, or what there is."),
    ] = None,
    timeout: Annotated[float, Option(metavar="SECONDS", help="Per trial.")] = DEFAULT_TIMEOUT,
    trickle_per_step: options.TricklePerStep = options.TRICKLE_PER_STEP,
    trickle_per_cpu_hour: options.TricklePerCpuHour = options.TRICKLE_PER_CPU_HOUR,
    capacity: Annotated[
        str | None,
        Option(metavar="NAME", help="The constant that caps a buffer. Forecasts what it will need."),
    ] = None,
    budget: Annotated[
        str | None,
        Option(metavar="SIZE", help="What a forecast must fit in. By default the machine or card."),
    ] = None,
    fail_on: Annotated[
        list[options.Gate] | None, Option(help="Exit with status 1 on this finding. Repeatable.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run's folder, instead of one in results/.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Measure cases on targets, and write a comparison report. What follows -- goes to the script."""
    from leakmatrix.cases.stepping import StepOptions
    from leakmatrix.cli.progress import LiveProgress
    from leakmatrix.environments.cache import Cache
    from leakmatrix.environments.tools import Tools
    from leakmatrix.matrix.card_choice import find_cards
    from leakmatrix.matrix.measure import Request, measure
    from leakmatrix.matrix.placement import place
    from leakmatrix.matrix.plan import cases_of, load_cases, plan_variants
    from leakmatrix.runs.folder import RunFolder
    from leakmatrix.targets.index_settings import IndexSettings
    from leakmatrix.targets.spec import image_name, parse_adjustments, parse_targets

    card_names = [name.strip() for names in gpu_devices or [] for name in names.split(",")]
    gpu = gpu or bool(card_names)
    memory = parse_size(memory_limit) if memory_limit else None
    refuse_unusable_limits(memory, timeout)
    adjustments = parse_adjustments(requirements or [], python, as_of, gpu=gpu)
    planned = plan_variants(
        load_cases(cases),
        variants or ["default"],
        assignments or [],
        steps,
        StepOptions(loop, step, by_time),
        capacity,
    )
    gates, budget_size = fail_on or [], None if budget is None else parse_size(budget)
    if any(variant.capacity for variant in planned):
        _import_numpy_without_threads()
    elif budget is not None or options.Gate.OVER_BUDGET in gates:
        raise InputError(
            "--budget and --fail-on over-budget need a buffer to forecast. "
            "Name the constant that caps it with --capacity."
        )
    if budget_size == 0:
        raise InputError(f"--budget {budget} leaves no room. Give a size such as 64GiB.")
    scripts = cases_of(planned)
    targets = parse_targets(on, adjustments)
    docker = DockerOptions(base_image and image_name(base_image), includes or [], network, gpu)
    thresholds = options.parse_thresholds(trickle_per_step, trickle_per_cpu_hour)

    progress, cache = LiveProgress(), Cache()
    with signals_as_stop() as stop:
        tools = Tools(cache, IndexSettings.load(), stop)
        with cache.in_use():
            placement = place(backend, scripts, targets, docker, tools, progress.notice)
            cards = find_cards(card_names, placement, scripts, targets) if gpu else None
            available, cores = placement.capacity()
            limits, notices = choose_limits(memory, timeout, jobs, available=available, cores=cores, gpu=gpu)
            for notice in notices:
                progress.notice(notice)
            request = Request(
                planned,
                targets,
                adjustments,
                context.meta[SCRIPT_ARGUMENTS],
                placement,
                cards,
                limits,
                repeat,
                thresholds,
                budget_size,
            )
            with RunFolder.claim(out) as folder, progress.display:
                measure(request, folder, tools, progress)

        _import_numpy_without_threads()
        from leakmatrix.cli.results import exit_status, show_results
        from leakmatrix.report.publish import publish

        judged = publish(folder)
    show_results(judged, folder, as_json=as_json)
    if isinstance(context.obj, RunResult):
        context.obj.summary = folder.summary
        for target in on:
            cells = [cell for cell in judged.cells if cell.stored.record.target == target]
            context.obj.by_target[target] = exit_status(cells, gates)
    raise typer.Exit(Exit.INTERRUPTED if stop.is_set() else exit_status(judged.cells, gates))


def _import_numpy_without_threads() -> None:
    """Its BLAS starts a spinning thread on every core, which costs more than all the judging."""
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        importlib.import_module("numpy")
        del os.environ["OPENBLAS_NUM_THREADS"]
