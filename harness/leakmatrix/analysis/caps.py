"""What to say beside a verdict whose growth goes into containers that have a cap."""

import re

from leakmatrix.analysis.axis import Axis
from leakmatrix.analysis.explanation import Explanation
from leakmatrix.units import format_bytes, listed

CONSTANT = re.compile(r"^([A-Za-z_]\w*)\s*(?::\s*\w+\s*)?=\s*(\d[\d_]*)\s*(?:#.*)?$", re.MULTILINE)


def describe_caps(explanation: Explanation, source: str, axis: Axis) -> str:
    holders = explanation.capped
    capped = listed(f"{holder.found.path} (capped at {holder.found.cap:,} items)" for holder in holders)
    size = format_bytes(sum(holder.size_when_full or 0 for holder in holders))
    full = max(map(explanation.full_at, holders))
    names = [name for name, value in CONSTANT.findall(source) if int(value) == holders[0].found.cap]
    shortcut = f"give --capacity {names[0]}" if len(names) == 1 else "name the cap's constant with --capacity"
    return (
        f"But the growth is in {capped}, which will hold about {size} when full, near {axis.at(full)}. "
        f"To confirm that it stops there, {shortcut}, or run {axis.length(3 * full)}."
    )
