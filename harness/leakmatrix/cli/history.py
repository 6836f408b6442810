"""`leakmatrix history`."""

import contextlib
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from leakmatrix.cli.exits import Exit, signals_as_stop
from leakmatrix.cli.measuring import Cases, Measuring, with_measuring_options
from leakmatrix.cli.terminal import say
from leakmatrix.units import count, parse_size

if TYPE_CHECKING:
    from leakmatrix.matrix.plan import Variant
    from leakmatrix.runs.folder import RunFolder
    from leakmatrix.runs.records import History


@with_measuring_options
def history(
    context: typer.Context,
    cases: Cases,
    package: Annotated[str, Option(metavar="NAME", help="A package on the index, or python.")],
    specifier: Annotated[
        str, Option("--range", metavar="SPECIFIER", help="The releases to cover, such as '>=2.0'.")
    ] = "",
    every: Annotated[bool, Option("--every", help="Measure every release in the range.")] = False,
    pre: Annotated[bool, Option("--pre", help="Cover pre-releases too.")] = False,
    yanked: Annotated[bool, Option("--yanked", help="Cover yanked releases too.")] = False,
    fresh: Annotated[bool, Option("--fresh", help="Reuse no cell of an earlier history.")] = False,
    disk: Annotated[
        str | None,
        Option(metavar="SIZE", help="For environments. By default 20GiB, or half of what is free."),
    ] = None,
    *,
    options: Measuring,
) -> None:
    """Find every release that brought a leak in or fixed it. What follows -- goes to the script."""
    from leakmatrix.cli.progress import LiveProgress
    from leakmatrix.cli.setup import (
        adjustments_of,
        cluster_of,
        import_numpy_without_threads,
        make_request,
        plan,
    )

    import_numpy_without_threads()
    from leakmatrix.cli.results import history_status, show_results
    from leakmatrix.environments.cache import Cache
    from leakmatrix.environments.disk import Disk, default_budget
    from leakmatrix.environments.tools import Tools
    from leakmatrix.history.bench import Bench
    from leakmatrix.history.catalogue import catalogue, parse_scope
    from leakmatrix.history.trace import target_for, trace
    from leakmatrix.matrix.venue import ThisMachine, Venue
    from leakmatrix.report.publish import publish
    from leakmatrix.runs.folder import RunFolder
    from leakmatrix.targets.index_settings import IndexSettings
    from leakmatrix.targets.spec import refuse_contradictions

    scope = parse_scope(package, specifier, pre_releases=pre, yanked=yanked)
    adjustments, variants = adjustments_of(options), plan(cases, options)
    scope.refuse_pinning(adjustments)
    room = None if disk is None else parse_size(disk)
    progress = LiveProgress()
    with signals_as_stop() as stop:
        with Cache().in_use(), Cache().with_annex(stop) as cache, contextlib.ExitStack() as stack:
            tools = Tools(cache, IndexSettings.load(), stop)
            roster = stack.enter_context(cluster_of(options, tools, progress))
            covered = catalogue(scope, adjustments, tools)
            example = [target_for(scope.package, covered.releases[-1])]
            refuse_contradictions(example, adjustments)
            request = make_request(context, options, variants, example, tools, progress, roster)

            first, last = covered.releases[0], covered.releases[-1]
            say(f"{scope.package}: {count(len(covered.releases), 'release')}, from {first} to {last}")
            with (
                RunFolder.claim(options.out, partial(_is_unfinished, covered, variants)) as folder,
                progress.display,
            ):
                space = Disk(cache, default_budget(cache) if room is None else room, stop)
                venue: Venue = ThisMachine(request, folder, tools, progress, space)
                if roster:
                    from leakmatrix.cluster.venue import Cluster

                    venue = Cluster(roster, request, folder, progress, stop, is_history=True, disk=room)
                machines = [*roster.machines, options.backend] if roster else []
                bench = Bench(request, covered, folder, tools, progress, venue, not fresh, machines)
                trace(bench, every=every)
                space.trim()
        judged = publish(folder)
    show_results(judged, folder, as_json=options.as_json)
    if bench.obstacle:
        say(f"The history stopped early. {bench.obstacle}", "red")
    if not covered.is_finished:
        say("Run the same command again to go on from here.", "yellow")
    raise typer.Exit(Exit.INTERRUPTED if stop.is_set() else history_status(judged, options.fail_on or []))


def _is_unfinished(covered: "History", variants: Sequence["Variant"], folder: "RunFolder") -> bool:
    """Whether a folder holds this very history, cut short."""
    from leakmatrix.runs.reading import read_manifest
    from leakmatrix.runs.records import cell_id

    earlier = read_manifest(folder)
    rows = tuple(
        cell_id(variant.case.name, variant.name, "x").partition("--x")[0] + "--" for variant in variants
    )
    return earlier.history == covered and all(cell.startswith(rows) for cell in earlier.cells)
