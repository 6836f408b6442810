"""`leakmatrix run`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from leakmatrix.cli.exits import Exit, signals_as_stop
from leakmatrix.cli.measuring import Cases, Measuring, with_measuring_options


@dataclass
class RunResult:
    """Filled in for a caller that passes it as the context's object."""

    status: Exit = Exit.MEASURED
    by_target: dict[str, Exit] = field(default_factory=dict)
    summary: Path | None = None


@with_measuring_options
def run(
    context: typer.Context,
    cases: Cases,
    on: Annotated[
        list[str],
        Option(
            metavar="TARGET",
            help="tf-2.3, torch-1.7, NAME==VERSION, image:NAME:TAG, an interpreter or current. Repeatable.",
        ),
    ],
    options: Measuring,
) -> None:
    """Measure cases on targets, and write a comparison report. What follows -- goes to the script."""
    from leakmatrix.cli.progress import LiveProgress
    from leakmatrix.cli.setup import (
        adjustments_of,
        cluster_of,
        import_numpy_without_threads,
        make_request,
        plan,
    )
    from leakmatrix.environments.cache import Cache
    from leakmatrix.environments.tools import Tools
    from leakmatrix.matrix.measure import measure
    from leakmatrix.matrix.venue import ThisMachine, Venue
    from leakmatrix.runs.folder import RunFolder
    from leakmatrix.targets.index_settings import IndexSettings
    from leakmatrix.targets.spec import parse_targets

    variants = plan(cases, options)
    targets = parse_targets(on, adjustments_of(options), are_elsewhere=options.scheduler is not None)
    progress, cache, gates = LiveProgress(), Cache(), options.fail_on or []
    with signals_as_stop() as stop:
        tools = Tools(cache, IndexSettings.load(), stop)
        with cache.in_use(), cluster_of(options, tools, progress) as roster:
            request = make_request(context, options, variants, targets, tools, progress, roster)
            with RunFolder.claim(options.out) as folder, progress.display:
                venue: Venue = ThisMachine(request, folder, tools, progress)
                if roster:
                    from leakmatrix.cluster.venue import Cluster

                    venue = Cluster(roster, request, folder, progress, stop)
                measure(request, targets, folder, venue, progress, stop)

        import_numpy_without_threads()
        from leakmatrix.cli.results import exit_status, show_results
        from leakmatrix.report.publish import publish

        judged = publish(folder)
    show_results(judged, folder, as_json=options.as_json)
    if isinstance(context.obj, RunResult):
        context.obj.summary = folder.summary
        for target in on:
            cells = [cell for cell in judged.cells if cell.stored.record.target == target]
            context.obj.by_target[target] = exit_status(cells, gates)
    raise typer.Exit(Exit.INTERRUPTED if stop.is_set() else exit_status(judged.cells, gates))
