"""Options that several commands share."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Option

from leakmatrix.units import parse_size

if TYPE_CHECKING:
    from leakmatrix.runs.records import Thresholds


class Gate(StrEnum):
    LEAK = "leak"
    OVER_BUDGET = "over-budget"


AsJson = Annotated[bool, Option("--json", help="Print the summary, and nothing else, on stdout.")]
TricklePerStep = Annotated[str, Option(metavar="SIZE", help="A trickle is under this a step...")]
TricklePerCpuHour = Annotated[str, Option(metavar="SIZE", help="...and this a CPU-hour.")]
TRICKLE_PER_STEP, TRICKLE_PER_CPU_HOUR = "4KiB", "100MiB"


def parse_thresholds(per_step: str, per_cpu_hour: str) -> "Thresholds":
    from leakmatrix.runs.records import Thresholds

    return Thresholds(bytes_per_step=parse_size(per_step), bytes_per_cpu_hour=parse_size(per_cpu_hour))
