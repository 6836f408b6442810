"""Which statements keep memory, given what each one gained or gave back."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from leakmatrix.store.inspection import StatementGain

TOLERANCE = 0.25
SMALLEST_SHARE = 0.15


class Statement(Struct, frozen=True):
    # The loop's statement, and those that it leads to.
    lines: tuple[int, ...]
    gain: float


def find_statements(gains: Sequence[StatementGain], above: tuple[int, ...] = ()) -> list[Statement]:
    """Empty where temporaries hide the answer."""
    by_line: dict[int, float] = defaultdict(float)
    for entry in gains:
        if tuple(entry.lines[: len(above)]) == above:
            by_line[entry.lines[len(above)] if len(entry.lines) > len(above) else 0] += entry.gain
    found = []
    for line, gain in _keepers(by_line).items():
        if line:
            lines = (*above, line)
            found += find_statements(gains, lines) or [Statement(lines, gain)]
        elif above:
            found.append(Statement(above, gain))
    return sorted(found, key=lambda statement: -statement.gain)


def _keepers(by_line: dict[int, float]) -> dict[int, float]:
    total = sum(by_line.values())
    if total <= 0:
        return {}
    rises = {line: gain for line, gain in by_line.items() if gain > 0}
    # What one statement frees, another has allocated: the one whose gain it matches.
    for fall in sorted(-gain for gain in by_line.values() if gain < -SMALLEST_SHARE * total):
        matches = [
            line
            for line, gain in rises.items()
            if -TOLERANCE * total <= gain - fall <= (1 + TOLERANCE) * total
        ]
        if matches:
            rises[min(matches, key=rises.__getitem__)] -= fall
    if sum(rises.values()) > (1 + 2 * TOLERANCE) * total:
        alone = {line: gain for line, gain in rises.items() if abs(gain / total - 1) < TOLERANCE}
        return alone if len(alone) == 1 else {}
    return {line: gain for line, gain in rises.items() if gain >= SMALLEST_SHARE * total}
