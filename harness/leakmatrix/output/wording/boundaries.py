"""A change with what surrounds it: how sure it is, what else differs there, and what is responsible."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from leakmatrix.analysis.causes import PYTHON, Cause, find_cause, versions_in
from leakmatrix.analysis.cells import JudgedCell
from leakmatrix.analysis.changes import Change
from leakmatrix.analysis.runs import JudgedRun
from leakmatrix.analysis.timeline import TRIALS_AT_A_BOUNDARY, Timeline
from leakmatrix.output.grid import growth, outcome
from leakmatrix.output.wording.reasons import describe_cell
from leakmatrix.units import count, listed

MOST_NAMED = 4


def _few(names: Sequence[str], noun: str) -> str:
    return listed(names) if len(names) <= MOST_NAMED else count(len(names), noun)


class Boundary(Struct, frozen=True):
    change: Change
    cause: Cause
    # The releases that it may also have come in.
    between: list[str]

    @property
    def is_repeated(self) -> bool:
        sides = self.change.older, self.change.newer
        return all(len(cell.stored.as_configured) >= TRIALS_AT_A_BOUNDARY for cell in sides)

    @property
    def remarks(self) -> str:
        sentences = [self._blame()]
        if self.between:
            sentences.append(f"It may have come earlier, in {_few(self.between, 'release')} with no answer.")
        if not self.is_repeated:
            sentences.append("Its two sides were not repeated.")
        return " ".join(sentences)

    def _blame(self) -> str:
        cause = self.cause
        if name := cause.responsible:
            if len(cause.differing) == 1:
                return f"Only {name} differs between the two environments."
            before, after = cause.differences[name]
            what = f"{name} itself" if name == cause.package else f"{name}, going from {before} to {after},"
            return f"Crossing the environments shows that {what} is responsible."
        if not cause.suspects:
            return (
                "What is responsible cannot be told: in crossed environments, no one difference explains it."
            )
        leading = [name for name in dict.fromkeys([cause.package, PYTHON]) if name in cause.suspects]
        others = [name for name in cause.suspects if name not in leading]
        suspects = " or ".join(
            leading + (others if len(others) <= MOST_NAMED else [f"any of {len(others)} packages"])
        )
        cleared = f", but not {cause.package} itself" * (cause.package not in cause.suspects)
        return f"What is responsible cannot be told: it may be {suspects}{cleared}."

    @property
    def crossings(self) -> list[tuple[JudgedCell, str, str]]:
        """Each crossed cell, with its mixture and its result in words."""
        return [
            (cell, self._mixture(cell), self._result(cell, side))
            for cell, side in zip(self.cause.crossed, self.cause.sides, strict=True)
        ]

    def _mixture(self, cell: JudgedCell) -> str:
        record = cell.stored.record
        assert record.crossing is not None
        installed = versions_in(record.environment)
        moved = [
            name for name in self.cause.differing if installed.get(name) == self.cause.differences[name][1]
        ]
        moved = moved if installed else record.crossing.moved
        kept = [name for name in self.cause.differing if name not in moved]
        if len(kept) < len(moved):
            return f"{record.crossing.newer}'s environment" + (
                f" with the older {listed(kept)}" if kept else ""
            )
        return f"{record.crossing.older}'s environment" + (
            f" with the newer {listed(moved)}" if moved else ""
        )

    def _result(self, cell: JudgedCell, side: str | None) -> str:
        if not cell.has_answer:
            return f"no answer. {describe_cell(cell)}"
        like = {"older": self.change.older, "newer": self.change.newer}.get(side or "")
        return (
            f"{outcome(cell)} {growth(cell)}".strip()
            + f", like {like.stored.record.version if like else 'neither'}"
        )

    def summary(self) -> dict[str, Any]:
        cause = self.cause
        return {
            "between": self.between,
            "repeated": self.is_repeated,
            "differences": {name: list(versions) for name, versions in cause.differences.items()},
            "cause": cause.kind,
            "responsible": cause.responsible,
            "suspects": cause.suspects,
            "crossed": [
                {"id": cell.stored.record.id, "mixture": self._mixture(cell), "like": side}
                for cell, side in zip(cause.crossed, cause.sides, strict=True)
            ],
        }


def find_boundaries(run: JudgedRun, timeline: Timeline) -> list[Boundary]:
    boundaries = []
    for change in run.changes:
        older, newer = change.older.stored.record, change.newer.stored.record
        if (older.case, older.variant) == (timeline.case, timeline.variant):
            between = timeline.between(older.release or "", newer.release or "")
            boundaries.append(Boundary(change, find_cause(change.older, change.newer, run.crossed), between))
    return boundaries
