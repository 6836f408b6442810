"""`leakmatrix run`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from leakmatrix.cli.exits import Exit, signals_as_stop
from leakmatrix.cli.terminal import say
from leakmatrix.errors import InputError
from leakmatrix.matrix.limits import DEFAULT_TIMEOUT, choose_limits
from leakmatrix.units import parse_size

AsJson = Annotated[bool, Option("--json", help="Print the summary, and nothing else, on stdout.")]


class Backend(StrEnum):
    AUTO = "auto"
    LOCAL = "local"
    DOCKER = "docker"


class Gate(StrEnum):
    LEAK = "leak"


def run(
    context: typer.Context,
    cases: Annotated[
        list[str], Argument(metavar="CASE...", help="A built-in case's name, or a script's path.")
    ],
    on: Annotated[
        list[str],
        Option(
            metavar="TARGET", help="tf-2.3, tf-latest, NAME==VERSION, an interpreter or current. Repeatable."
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
    memory_limit: Annotated[
        str | None, Option(metavar="SIZE", help="Per trial. 4GiB by default, or less if memory is short.")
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
    from leakmatrix import host
    from leakmatrix.cli.progress import LiveProgress
    from leakmatrix.matrix.measure import Request, measure
    from leakmatrix.matrix.plan import load_cases, plan_variants
    from leakmatrix.runs.folder import RunFolder
    from leakmatrix.runs.records import Thresholds
    from leakmatrix.targets.spec import parse_adjustments, parse_targets

    if backend == Backend.DOCKER:
        raise InputError("This version has no Docker backend. Use --backend local.")
    limits, notices = choose_limits(
        parse_size(memory_limit) if memory_limit else None,
        timeout,
        jobs,
        available=host.available_memory(),
        cores=host.available_cores(),
    )
    adjustments = parse_adjustments(requirements or [], python, as_of)
    request = Request(
        variants=plan_variants(load_cases(cases, loop), variants or ["default"], assignments or [], steps),
        targets=parse_targets(on, adjustments),
        adjustments=adjustments,
        limits=limits,
        repeat=repeat,
        thresholds=Thresholds(
            bytes_per_step=parse_size(trickle_per_step), bytes_per_cpu_hour=parse_size(trickle_per_cpu_hour)
        ),
    )
    for notice in notices:
        say(notice, "yellow")

    progress = LiveProgress()
    with signals_as_stop() as stop:
        with RunFolder.claim(out) as folder, progress.display:
            measure(request, folder, progress, stop)

        from leakmatrix.cli.results import exit_status, show_results
        from leakmatrix.report.publish import publish

        judged = publish(folder)
    show_results(judged, folder, as_json=as_json)
    if context.obj is not None:
        for target in on:
            cells = [cell for cell in judged.cells if cell.stored.record.target == target]
            context.obj[target] = exit_status(cells, fail_on)
    raise typer.Exit(Exit.INTERRUPTED if stop.is_set() else exit_status(judged.cells, fail_on))
