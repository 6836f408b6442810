"""Neighbouring versions of a package between which a case's growth, plateau or forecast really differs."""

import contextlib
import itertools
from collections import defaultdict
from typing import Literal, TypeGuard

from msgspec import Struct
from packaging.version import InvalidVersion, Version

from leakmatrix.analysis import thresholds
from leakmatrix.analysis.cells import JudgedCell
from leakmatrix.analysis.judgement import COUNTED, Judgement


class Change(Struct, frozen=True):
    older: JudgedCell
    newer: JudgedCell
    direction: Literal["better", "worse"]
    quantity: Literal["rate", "plateau", "forecast"] = "rate"
    # The two plateaus or forecasts.
    sizes: tuple[float, ...] = ()


def find_changes(cells: list[JudgedCell]) -> list[Change]:
    """A version that gave no answer is stepped over, so its neighbours meet."""
    rows: dict[tuple[object, ...], list[tuple[Version, JudgedCell]]] = defaultdict(list)
    for cell in cells:
        record, environment = cell.stored.record, cell.stored.record.environment
        if environment and environment.package and cell.is_comparable:
            script = (record.script, record.planned_step, record.is_by_time and bool(record.first_loop_line))
            row = (record.case, record.variant, environment.package, script, cell.gpu is None)
            # An image can hold a package whose version has no place in any order.
            with contextlib.suppress(InvalidVersion):
                rows[row].append((Version(environment.version), cell))
    changes = []
    for entries in rows.values():
        entries.sort(key=lambda entry: entry[0])
        ordered = [cell for _, cell in entries]
        telling = [entry for index, entry in enumerate(entries) if _tells(ordered, index)]
        for (old_version, older), (new_version, newer) in itertools.pairwise(telling):
            if old_version != new_version and (change := compare(older, newer)):
                changes.append(change)
    return changes


def _tells(cells: list[JudgedCell], index: int) -> bool:
    """Even without a verdict, a cell can be seen to keep far more than a neighbour that has settled."""
    cell, neighbours = cells[index], cells[max(index - 1, 0) : index + 2]
    return (
        bool(cell.forecast)
        or any(map(_is_decided, (cell.host, cell.gpu)))
        or any(_stands_higher(cell.host, other.host) for other in neighbours)
    )


def compare(older: JudgedCell, newer: JudgedCell) -> Change | None:
    if len({(cell.stored.record.loop_line, cell.stored.record.function) for cell in (older, newer)}) > 1:
        leaks = [part is not None and part.verdict == "leak" for part in (older.judgement, newer.judgement)]
        return None if leaks[0] == leaks[1] else Change(older, newer, "worse" if leaks[1] else "better")
    ratio = thresholds.SMALLEST_RATIO_BY_TIME if older.by_time else thresholds.SMALLEST_RATIO
    for before, after in ((older.gpu, newer.gpu), (older.host, newer.host)):
        # Only what does not leak has a plateau, and there it matters more than a trickle.
        if difference := _stands_higher(after, before) - _stands_higher(before, after):
            plateaus = tuple(part.plateau.gained for part in (before, after) if part and part.plateau)
            return Change(older, newer, "worse" if difference > 0 else "better", "plateau", plateaus)
        if (
            _is_decided(before)
            and _is_decided(after)
            and (difference := _compare_rates(before, after, ratio))
        ):
            return Change(older, newer, "worse" if difference > 0 else "better")
    return _compare_forecasts(older, newer)


def has_leak_of(cell: JudgedCell, fault: JudgedCell) -> bool:
    """It leaks, or trickles at the fault's rate: a slower loop changes the verdict, but fixes nothing."""
    own, leak = cell.judgement, fault.judgement
    if not (own and leak and (own.verdict, leak.verdict) == ("trickle", "leak")):
        return cell.leaks
    is_alike = cell.by_time == fault.by_time and not leak.count_rates
    return is_alike and fault.rate <= thresholds.SMALLEST_RATIO * cell.rate


def _compare_forecasts(older: JudgedCell, newer: JudgedCell) -> Change | None:
    if not (older.forecast and newer.forecast):
        return None
    low, high = sorted((older.forecast.line, newer.forecast.line), key=lambda line: line.item)
    if high.item - high.margin <= thresholds.SMALLEST_RATIO * (low.item + low.margin):
        return None
    sizes = older.forecast.size, newer.forecast.size
    return Change(older, newer, "worse" if high is newer.forecast.line else "better", "forecast", sizes)


def _is_decided(judgement: Judgement | None) -> TypeGuard[Judgement]:
    return judgement is not None and judgement.verdict != "inconclusive"


def _compare_rates(before: Judgement, after: Judgement, ratio: float) -> int:
    """Positive where growth got faster. Threads and descriptors run out first, so they decide first."""
    for kind in COUNTED:
        old, new = before.count_rates.get(kind, 0), after.count_rates.get(kind, 0)
        if max(old, new) > ratio * min(old, new):
            return 1 if new > old else -1
    return _outgrows(after, before, ratio) - _outgrows(before, after, ratio)


def _outgrows(faster: Judgement, slower: Judgement, ratio: float) -> bool:
    if not (faster.surely_grows and faster.interval and slower.interval):
        return False
    return faster.interval[0] > ratio * max(0.0, slower.interval[1])


def _stands_higher(higher: Judgement | None, lower: Judgement | None) -> bool:
    if not (higher and higher.plateau and _is_decided(lower) and lower.plateau):
        return False
    high, low = higher.plateau, lower.plateau
    has_filled = higher.verdict == "bounded" and high.gained > low.gained
    if (
        has_filled
        and high.filled > thresholds.FILLED_RATIO * low.filled + thresholds.SMALLEST_FILLED_DIFFERENCE
    ):
        return True
    # Memory that one release takes in its first step, another may have taken at import.
    is_larger = high.level > thresholds.SMALLEST_RATIO * low.level
    return (
        is_larger
        and high.gained > thresholds.GAINED_RATIO * low.gained + thresholds.SMALLEST_GAINED_DIFFERENCE
    )
