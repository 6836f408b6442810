"""Which mixtures of a boundary's two environments to measure next."""

from collections.abc import Sequence

from msgspec.structs import replace

from leakmatrix.analysis.causes import PYTHON, Cause, versions_in
from leakmatrix.analysis.cells import JudgedCell
from leakmatrix.environments.targets import Adjustments, Pins
from leakmatrix.store.records import Crossing, Environment

MOST_CROSSINGS = 12
# Each is tried where the one before gave no answer.
FORCED, RESOLVED, ON_ITS_OWN_PYTHON = range(3)


def next_crossings(older: Environment, newer: Environment, cause: Cause) -> list[Crossing]:
    package, differing = older.package or "", set(cause.differing)
    if differing <= {package} or len(cause.crossed) >= MOST_CROSSINGS:
        return []
    last_attempt = ON_ITS_OWN_PYTHON if PYTHON in differing - {package} else RESOLVED

    def attempts(*mixtures: Sequence[str]) -> list[Crossing]:
        first = [
            Crossing(older=older.version, newer=newer.version, moved=sorted(moved)) for moved in mixtures
        ]
        return [found for crossing in first if (found := _untried(crossing, cause.crossed, last_attempt))]

    if both_ways := attempts([package], list(differing - {package})):
        return both_ways
    if package in cause.suspects or len(cause.suspects) < 2:
        return []
    return attempts([PYTHON] if PYTHON in cause.suspects else cause.suspects[: len(cause.suspects) // 2])


def _untried(crossing: Crossing, crossed: Sequence[JudgedCell], last_attempt: int) -> Crossing | None:
    for attempt in range(last_attempt + 1):
        wanted = replace(crossing, attempt=attempt)
        cell = next((cell for cell in crossed if cell.stored.record.crossing == wanted), None)
        if cell is None or cell.has_answer:
            return None if cell else wanted
    return None


def mix(
    crossing: Crossing, older: Environment, newer: Environment, given: Adjustments
) -> tuple[str, Adjustments]:
    """The release to install, and what puts it among the other side's packages."""
    package = older.package or ""
    before, after = versions_in(older), versions_in(newer)
    chosen = after | before | {name: after[name] for name in crossing.moved}
    own = newer if package in crossing.moved else older
    python = own.python if crossing.attempt == ON_ITS_OWN_PYTHON else chosen[PYTHON]
    # A release that was installed on the other Python may have to be compiled for this one.
    native = after if python == newer.python else before
    foreign = [name for name in chosen if older.python != newer.python and native.get(name) != chosen[name]]
    pins = Pins(
        tuple(
            f"{name}=={version}" for name, version in sorted(chosen.items()) if name not in (package, PYTHON)
        ),
        are_forced=crossing.attempt == FORCED,
        wheels_only=tuple(sorted(set(foreign) - {PYTHON})),
    )
    adjustments = replace(given, pins=pins, as_of=max(filter(None, (older.as_of, newer.as_of)), default=None))
    if package != PYTHON and not given.python:
        adjustments = replace(adjustments, python=python.rpartition(".")[0])
    return own.version, adjustments
