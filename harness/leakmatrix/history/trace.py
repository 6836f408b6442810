"""A history, round by round: find the differences, repeat their two sides, and cross their environments."""

from collections.abc import Iterator

from packaging.version import Version

from leakmatrix.analysis.causes import PYTHON, find_cause
from leakmatrix.analysis.cells import JudgedCell
from leakmatrix.analysis.changes import compare
from leakmatrix.analysis.timeline import TRIALS_AT_A_BOUNDARY, is_boundary
from leakmatrix.files import content_hash
from leakmatrix.history.bench import Bench, Order
from leakmatrix.history.crossing import mix, next_crossings
from leakmatrix.history.search import Search
from leakmatrix.matrix.plan import Variant
from leakmatrix.targets.spec import PackageTarget, PythonTarget


def target_for(package: str, release: str, suffix: str = "") -> PackageTarget | PythonTarget:
    label = f"{package}=={release}{suffix}"
    return (
        PythonTarget(label, release) if package == PYTHON else PackageTarget(label, package, f"=={release}")
    )


def trace(bench: Bench, *, every: bool) -> None:
    bench.save()
    while not (bench.tools.stop.is_set() or bench.obstacle):
        orders = [order for variant in bench.request.variants for order in _orders(bench, variant, every)]
        if not orders:
            bench.history.is_finished = True
            break
        bench.fulfil(orders)
    bench.save()


def _orders(bench: Bench, variant: Variant, every: bool) -> Iterator[Order]:
    package, request = bench.history.package, bench.request
    cells = [
        cell
        for cell in bench.cells.values()
        if (cell.stored.record.case, cell.stored.record.variant) == (variant.case.name, variant.name)
    ]
    tried = {
        Version(cell.stored.record.release or ""): cell if cell.has_answer else None
        for cell in cells
        if not cell.stored.record.crossing
    }
    search: Search[JudgedCell] = Search(list(map(Version, bench.history.releases)), tried, is_boundary, every)
    wanted = dict.fromkeys(map(str, search.next_releases()), request.repeat)
    for older, newer in search.boundaries():
        unsure = [cell for cell in (older, newer) if len(cell.stored.as_configured) < TRIALS_AT_A_BOUNDARY]
        wanted |= {cell.stored.record.release or "": TRIALS_AT_A_BOUNDARY for cell in unsure}
        if not unsure and compare(older, newer):
            yield from _crossings(bench, variant, older, newer, cells)
    for release, trials in wanted.items():
        yield Order(variant, target_for(package, release), request.adjustments, release, trials)


def _crossings(
    bench: Bench, variant: Variant, older: JudgedCell, newer: JudgedCell, cells: list[JudgedCell]
) -> Iterator[Order]:
    before, after = older.stored.record.environment, newer.stored.record.environment
    assert before is not None
    assert after is not None
    for crossing in next_crossings(before, after, find_cause(older, newer, cells)):
        release, adjustments = mix(crossing, before, after, bench.request.adjustments)
        suffix = f" crossed {content_hash(crossing.model_dump_json())[:6]}"
        target = target_for(bench.history.package, release, suffix)
        yield Order(variant, target, adjustments, release, bench.request.repeat, crossing)
