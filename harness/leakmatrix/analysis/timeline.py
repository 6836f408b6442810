"""One variant across a history's releases: which of them to avoid, and which are safe."""

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property

from msgspec import Struct
from packaging.version import Version

from leakmatrix.analysis.cells import JudgedCell
from leakmatrix.analysis.changes import compare, has_leak_of
from leakmatrix.store.records import History

TRIALS_AT_A_BOUNDARY = 3


def is_boundary(older: JudgedCell, newer: JudgedCell) -> bool:
    """A leak needs its edge found even where the rates on both sides are too close to be a change."""
    return older.leaks != newer.leaks or compare(older, newer) is not None


class Avoid(Struct, frozen=True):
    """Leaking releases, with all that lies between them and the nearest ones that were seen to be safe."""

    releases: list[str]
    first_leaking: str
    last_leaking: str
    safe_below: str | None
    safe_above: str | None

    @property
    def specifier(self) -> str:
        return f">={self.releases[0]}," + (
            f"<{self.safe_above}" if self.safe_above else f"<={self.releases[-1]}"
        )


class Timeline(Struct, frozen=True, dict=True):
    history: History
    case: str
    variant: str
    # By release, in order.
    cells: dict[str, JudgedCell]

    @cached_property
    def known(self) -> list[str]:
        return sorted([*self.history.releases, *self.history.left_out], key=Version)

    @cached_property
    def answers(self) -> dict[str, JudgedCell]:
        return {release: cell for release, cell in self.cells.items() if cell.has_answer}

    @property
    def unanswered(self) -> list[str]:
        return [release for release in self.cells if release not in self.answers]

    @property
    def unmeasured(self) -> list[str]:
        return [release for release in self.history.releases if release not in self.cells]

    def between(self, older: str, newer: str) -> list[str]:
        """Without pre-releases, which pip passes over too, unless the history covers them."""
        inside = self.known[self.known.index(older) + 1 : self.known.index(newer)]
        return [name for name in inside if name in self.history.releases or not Version(name).is_prerelease]

    @cached_property
    def stretches(self) -> list[list[str]]:
        """The releases that answered, split wherever two of them differ."""
        stretches: list[list[str]] = []
        for release, cell in self.answers.items():
            if not stretches or is_boundary(self.answers[stretches[-1][-1]], cell):
                stretches.append([])
            stretches[-1].append(release)
        return stretches

    @cached_property
    def leaking(self) -> set[str]:
        """With the trickles that continue a leak at its rate."""
        leaking = set()
        for releases in (self.answers, reversed(self.answers)):
            fault = None
            for release in releases:
                cell = self.answers[release]
                if cell.leaks:
                    fault = cell
                if fault and has_leak_of(cell, fault):
                    leaking.add(release)
                else:
                    fault = None
        return leaking

    @cached_property
    def avoid(self) -> list[Avoid]:
        runs = [list(run) for _, run in itertools.groupby(self.answers, self.leaking.__contains__)]
        ranges = []
        for index, run in enumerate(runs):
            if run[0] in self.leaking:
                below = runs[index - 1][-1] if index else None
                above = runs[index + 1][0] if index + 1 < len(runs) else None
                releases = {*run, *self.between(below or run[0], above or run[-1])}
                ranges.append(Avoid(sorted(releases, key=Version), run[0], run[-1], below, above))
        return ranges

    @property
    def requirement(self) -> str | None:
        """One specifier that rules out every range. None where nothing leaks, or nothing is safe."""
        clauses = [clause for avoid in self.avoid for clause in self._rule_out(avoid)]
        return ",".join(clauses) or None

    def _rule_out(self, avoid: Avoid) -> Iterator[str]:
        if not (avoid.safe_below and avoid.safe_above):
            if avoid.safe_below or avoid.safe_above:
                yield f">={avoid.safe_above}" if avoid.safe_above else f"<{avoid.releases[0]}"
            return
        shared = {_line(avoid.safe_below), _line(avoid.safe_above)}
        for line, releases in itertools.groupby(avoid.releases, _line):
            yield from [f"!={release}" for release in releases] if line in shared else [f"!={line}.*"]


def _line(release: str) -> str:
    version = Version(release)
    return f"{version.epoch}!" * bool(version.epoch) + f"{version.major}.{version.minor}"


def find_timelines(history: History | None, cells: Sequence[JudgedCell]) -> list[Timeline]:
    if history is None:
        return []
    rows: dict[tuple[str, str], dict[str, JudgedCell]] = {}
    for cell in sorted(cells, key=lambda cell: Version(cell.stored.record.release or "0")):
        record = cell.stored.record
        rows.setdefault((record.case, record.variant), {})[record.release or ""] = cell
    return [
        Timeline(history, *row, by_release) for row, by_release in sorted(rows.items(), key=_default_first)
    ]


def _default_first(entry: tuple[tuple[str, str], object]) -> tuple[str, bool, str]:
    case, variant = entry[0]
    return case, variant != "default", variant
