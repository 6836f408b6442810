"""The cell that a case's report is about, and the package that it points at."""

import contextlib
from functools import cached_property

from msgspec import Struct
from packaging.version import InvalidVersion, Version

from leakmatrix.analysis.cells import JudgedCell
from leakmatrix.cases.traits import Traits, traits_of
from leakmatrix.environments.families import FAMILIES, installed_version
from leakmatrix.output.grid import CaseRows
from leakmatrix.output.wording.commands import given_target
from leakmatrix.requirements import normal_name, parse_specifier
from leakmatrix.store.records import Cell, History


def is_alarming(cell: JudgedCell) -> bool:
    return cell.leaks or bool(cell.forecast and cell.forecast.fits is False)


def as_version(text: str | None) -> Version:
    """Without its build. One that has no place in any order comes first."""
    try:
        return Version(Version(text or "0").public)
    except InvalidVersion:
        return Version("0")


class Suspect(Struct, frozen=True, dict=True):
    cell: JudgedCell
    rows: CaseRows
    history: History | None

    @property
    def record(self) -> Cell:
        return self.cell.stored.record

    @property
    def traits(self) -> Traits:
        return traits_of(self.cell.stored.source)

    @cached_property
    def package(self) -> str | None:
        """The target's own, or else the one framework or library that the script imports."""
        environment, imported = self.record.environment, self.traits.libraries
        if environment is None:
            return None
        if environment.package not in (None, "python"):
            return environment.package
        frameworks = [f.package for f in FAMILIES if {f.package, *f.front_ends}.intersection(imported)]
        for names in (frameworks, map(normal_name, imported)):
            installed = [name for name in names if installed_version(name, environment.packages)]
            if len(installed) == 1:
                return installed[0]
        return environment.package

    def release_in(self, cell: JudgedCell) -> str | None:
        environment = cell.stored.record.environment
        if not (environment and self.package):
            return None
        if environment.package == self.package:
            return environment.version
        is_python = self.package == "python"
        return environment.python if is_python else installed_version(self.package, environment.packages)

    @property
    def release(self) -> str | None:
        return self.release_in(self.cell)

    @property
    def name(self) -> str:
        """As in "tensorflow 2.0.4"."""
        environment = self.record.environment
        if self.package or not environment:
            return f"{self.package} {self.release}" if self.package else self.record.target
        return f"Python {environment.python}"

    @property
    def across_targets(self) -> list[JudgedCell]:
        """A comparison of runs can hold another script under the same name, which proves nothing."""
        records = [(cell, cell.stored.record) for cell in self.rows[self.record.variant].values()]
        return [
            cell
            for cell, record in records
            if record.applies and (not record.trials or record.script == self.record.script)
        ]

    @cached_property
    def releases(self) -> list[JudgedCell]:
        """The same variant wherever it gave an answer, oldest first."""
        answered = [cell for cell in self.across_targets if cell.has_answer and self.release_in(cell)]
        return sorted(answered, key=lambda cell: (as_version(self.release_in(cell)), cell.leaks))

    @property
    def controls(self) -> list[JudgedCell]:
        """The other variants on the same target."""
        target = self.record.target
        return [
            row[target] for name, row in self.rows.items() if name != self.record.variant and target in row
        ]

    @property
    def newest_when_measured(self) -> str | None:
        """Where the run itself asked for the newest release."""
        for cell in self.across_targets:
            record = cell.stored.record
            if given_target(record).endswith("-latest") and "--as-of" not in record.words:
                return self.release_in(cell)
        with contextlib.suppress(ValueError):
            if self.history and self.history.package == self.package:
                is_open = all(
                    clause.operator in (">", ">=") for clause in parse_specifier(self.history.range)
                )
                known = [
                    *self.history.releases,
                    *(r for r, why in self.history.left_out.items() if _counts(why)),
                ]
                return max(known, key=as_version) if is_open and known else None
        return None


def _counts(why_left_out: str) -> bool:
    return why_left_out not in ("yanked", "a pre-release")


def find_suspect(rows: CaseRows, history: History | None, variant: str | None = None) -> Suspect | None:
    """Of the first variant that is alarming, the newest cell that is. None where nothing was judged."""
    names = [variant] if variant else sorted(rows, key=lambda name: name != "default")
    for is_wanted in (is_alarming, lambda cell: cell.has_answer, lambda cell: cell.judgement):
        for name in names:
            if cells := list(filter(is_wanted, rows[name].values())):
                return Suspect(cells[-1], rows, history)
    return None
