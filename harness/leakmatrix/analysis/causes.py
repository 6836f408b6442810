"""Whether a change is the package's, the Python's or a dependency's, from its crossed environments."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct

from leakmatrix.analysis.cells import JudgedCell
from leakmatrix.analysis.changes import compare
from leakmatrix.environments.families import family_of
from leakmatrix.store.records import Environment

PYTHON = "python"
Side = Literal["older", "newer"]


def versions_in(environment: Environment | None) -> dict[str, str]:
    """A CPU build counts as its release."""
    if environment is None:
        return {}
    packages = environment.packages.items()
    return {PYTHON: environment.python} | {
        family_of(name).package: version.partition("+")[0] for name, version in packages
    }


def _differing(one: Mapping[str, str], other: Mapping[str, str]) -> set[str]:
    """A package that only one side has came with something else that differs."""
    return {name for name in one.keys() & other.keys() if one[name] != other[name]}


class Cause(Struct, frozen=True):
    package: str
    # Each name's two versions, None where that side lacks it.
    differences: dict[str, tuple[str | None, str | None]]
    crossed: list[JudgedCell]
    # What each crossed cell behaved like, if either.
    sides: list[Side | None]
    # What differs between every two cells that behaved differently.
    suspects: list[str]

    @property
    def differing(self) -> list[str]:
        return [name for name, versions in self.differences.items() if all(versions)]

    @property
    def responsible(self) -> str | None:
        return self.suspects[0] if len(self.suspects) == 1 else None

    @property
    def kind(self) -> Literal["package", "python", "dependency", "unknown"]:
        if self.responsible in (None, PYTHON):
            return "python" if self.responsible else "unknown"
        return "package" if self.responsible == self.package else "dependency"


def find_cause(older: JudgedCell, newer: JudgedCell, cells: Iterable[JudgedCell]) -> Cause:
    first, last = older.stored.record, newer.stored.record
    crossed = [
        cell
        for cell in cells
        if (crossing := cell.stored.record.crossing)
        and (cell.stored.record.case, cell.stored.record.variant) == (first.case, first.variant)
        and (crossing.older, crossing.newer) == (first.version, last.version)
    ]
    sides = [_side(cell, older, newer) for cell in crossed]
    before, after = versions_in(first.environment), versions_in(last.environment)
    like: dict[Side | None, list[dict[str, str]]] = {"older": [before], "newer": [after], None: []}
    for cell, side in zip(crossed, sides, strict=True):
        like[side].append(versions_in(cell.stored.record.environment))
    suspects = set.intersection(
        *itertools.starmap(_differing, itertools.product(like["older"], like["newer"]))
    )
    differences = {
        name: (before.get(name), after.get(name))
        for name in sorted(before.keys() | after.keys())
        if before.get(name) != after.get(name)
    }
    package = (first.environment and first.environment.package) or ""
    return Cause(package, differences, crossed, sides, sorted(suspects))


def _side(cell: JudgedCell, older: JudgedCell, newer: JudgedCell) -> Side | None:
    if not cell.has_answer:
        return None
    left_older, left_newer = compare(older, cell) is not None, compare(cell, newer) is not None
    return None if left_older == left_newer else "newer" if left_older else "older"
