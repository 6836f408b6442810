"""Neighbouring versions of a package between which a case's growth really differs."""

import contextlib
import itertools
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal, TypeGuard

from packaging.version import InvalidVersion, Version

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
    rows: dict[tuple[object, ...], list[tuple[Version, JudgedCell]]] = defaultdict(list)
    for cell in cells:
        record, environment = cell.stored.record, cell.stored.record.environment
        if (
            environment
            and environment.package
            and not cell.missed_its_gpu
            and any(map(_is_decided, (cell.host, cell.gpu)))
        ):
            row = (record.case, record.variant, environment.package, cell.stored.source, cell.gpu is None)
            # An image can hold a package whose version has no place in any order.
            with contextlib.suppress(InvalidVersion):
                rows[row].append((Version(environment.version), cell))
    changes = []
    for entries in rows.values():
        entries.sort(key=lambda entry: entry[0])
        for (old_version, older), (new_version, newer) in itertools.pairwise(entries):
            difference = _compare(older.gpu, newer.gpu) or _compare(older.host, newer.host)
            if old_version != new_version and difference:
                changes.append(Change(older, newer, "worse" if difference > 0 else "better"))
    return changes


def _is_decided(judgement: Judgement | None) -> TypeGuard[Judgement]:
    return judgement is not None and judgement.verdict != "inconclusive"


def _compare(before: Judgement | None, after: Judgement | None) -> int:
    """Positive where growth got faster. Threads and descriptors run out first, so they decide first."""
    if not (_is_decided(before) and _is_decided(after)):
        return 0
    for kind in COUNTED:
        old, new = before.count_rates.get(kind, 0), after.count_rates.get(kind, 0)
        if max(old, new) > SMALLEST_RATIO * min(old, new):
            return 1 if new > old else -1
    return _outgrows(after, before) - _outgrows(before, after)


def _outgrows(faster: Judgement, slower: Judgement) -> bool:
    if not (faster.surely_grows and faster.interval and slower.interval):
        return False
    return faster.interval[0] > SMALLEST_RATIO * max(0.0, slower.interval[1])
