"""Neighbouring versions of a package between which a case's growth really differs."""

import itertools
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from packaging.version import Version

from leakmatrix.analysis.cells import JudgedCell
from leakmatrix.analysis.verdict import COUNTED, Judgement

# Two releases often run on different Pythons, whose objects differ in size by up to about a fifth.
SMALLEST_RATIO = 1.25


@dataclass(frozen=True)
class Change:
    older: JudgedCell
    newer: JudgedCell
    direction: Literal["better", "worse"]


def find_changes(cells: list[JudgedCell]) -> list[Change]:
    """A version that gave no answer is stepped over, so its neighbours meet."""
    rows: dict[tuple[str, ...], list[tuple[Version, JudgedCell, Judgement]]] = defaultdict(list)
    for cell in cells:
        record, environment, judgement = cell.stored.record, cell.stored.record.environment, cell.judgement
        if environment and environment.package and judgement and judgement.verdict != "inconclusive":
            row = (record.case, record.variant, environment.package, cell.stored.source)
            rows[row].append((Version(environment.version), cell, judgement))
    changes = []
    for entries in rows.values():
        entries.sort(key=lambda entry: entry[0])
        for (old_version, older, before), (new_version, newer, after) in itertools.pairwise(entries):
            if old_version != new_version and (difference := _compare(before, after)):
                changes.append(Change(older, newer, "worse" if difference > 0 else "better"))
    return changes


def _compare(before: Judgement, after: Judgement) -> int:
    """Positive where growth got faster. Threads and descriptors run out first, so they decide first."""
    for kind in COUNTED:
        old, new = before.count_rates.get(kind, 0), after.count_rates.get(kind, 0)
        if max(old, new) > SMALLEST_RATIO * min(old, new):
            return 1 if new > old else -1
    return _outgrows(after, before) - _outgrows(before, after)


def _outgrows(faster: Judgement, slower: Judgement) -> bool:
    if not (faster.surely_grows and faster.interval and slower.interval):
        return False
    return faster.interval[0] > SMALLEST_RATIO * max(0.0, slower.interval[1])
