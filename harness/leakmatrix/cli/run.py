"""`leakmatrix run`."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from leakmatrix.backends.options import Backend, DockerOptions
from leakmatrix.cli.exits import Exit, signals_as_stop
from leakmatrix.matrix.limits import DEFAULT_TIMEOUT, choose_limits, refuse_unusable_limits
from leakmatrix.units import parse_size

AsJson = Annotated[bool, Option("--json", help="Print the summary, and nothing else, on stdout.")]


class Gate(StrEnum):
    LEAK = "leak"


@dataclass
class RunResult:
    """Filled in for a caller that passes it as the context's object."""

    status: Exit = Exit.MEASURED
    by_target: dict[str, Exit] = field(default_factory=dict)
    summary: Path | None = None


def run(
    context: typer.Context,
    cases: Annotated[
        list[str], Argument(metavar="CASE...", help="A built-in case's name, or a script's path.")
    ],
    on: Annotated[
        list[str],
        Option(
            metavar="TARGET",
            help="tf-2.3, tf-latest, NAME==VERSION, image:NAME:TAG, an interpreter or current. Repeatable.",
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
    loop: Annotated[int | None, Option(metavar="LINE", help="The loop to measure, of several.")] = None,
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
    trickle_per_step: Annotated[
        str, Option(metavar="SIZE", help="A trickle is under this a step...")
    ] = "4KiB",
    trickle_per_cpu_hour: Annotated[str, Option(metavar="SIZE", help="...and this a CPU-hour.")] = "100MiB",
    fail_on: Annotated[Gate | None, Option(help="Exit with status 1 on this verdict.")] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run's folder, instead of one in results/.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure cases on targets, and write a comparison report."""
    from leakmatrix.cli.progress import LiveProgress
    from leakmatrix.environments.cache import Cache
    from leakmatrix.environments.tools import Tools
    from leakmatrix.matrix.card_choice import find_cards
    from leakmatrix.matrix.measure import Request, measure
    from leakmatrix.matrix.placement import place
    from leakmatrix.matrix.plan import cases_of, load_cases, plan_variants
    from leakmatrix.runs.folder import RunFolder
    from leakmatrix.runs.records import Thresholds
    from leakmatrix.targets.index_settings import IndexSettings
    from leakmatrix.targets.spec import image_name, parse_adjustments, parse_targets

    card_names = [name.strip() for names in gpu_devices or [] for name in names.split(",")]
    gpu = gpu or bool(card_names)
    memory = parse_size(memory_limit) if memory_limit else None
    refuse_unusable_limits(memory, timeout)
    adjustments = parse_adjustments(requirements or [], python, as_of, gpu=gpu)
    planned = plan_variants(load_cases(cases, loop), variants or ["default"], assignments or [], steps)
    scripts = cases_of(planned)
    targets = parse_targets(on, adjustments)
    options = DockerOptions(base_image and image_name(base_image), includes or [], network, gpu)
    thresholds = Thresholds(
        bytes_per_step=parse_size(trickle_per_step), bytes_per_cpu_hour=parse_size(trickle_per_cpu_hour)
    )

    progress, cache = LiveProgress(), Cache()
    with signals_as_stop() as stop:
        tools = Tools(cache, IndexSettings.load(), stop)
        with cache.in_use():
            placement = place(backend, scripts, targets, options, tools, progress.notice)
            cards = find_cards(card_names, placement, scripts, targets) if gpu else None
            available, cores = placement.capacity()
            limits, notices = choose_limits(memory, timeout, jobs, available=available, cores=cores, gpu=gpu)
            for notice in notices:
                progress.notice(notice)
            request = Request(planned, targets, adjustments, placement, cards, limits, repeat, thresholds)
            with RunFolder.claim(out) as folder, progress.display:
                measure(request, folder, tools, progress)

        from leakmatrix.cli.results import exit_status, show_results
        from leakmatrix.report.publish import publish

        judged = publish(folder)
    show_results(judged, folder, as_json=as_json)
    if isinstance(context.obj, RunResult):
        context.obj.summary = folder.summary
        for target in on:
            cells = [cell for cell in judged.cells if cell.stored.record.target == target]
            context.obj.by_target[target] = exit_status(cells, fail_on)
    raise typer.Exit(Exit.INTERRUPTED if stop.is_set() else exit_status(judged.cells, fail_on))
