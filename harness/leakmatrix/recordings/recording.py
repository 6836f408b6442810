"""A curve read from a file, and what the user may say about how to read it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from pandas import DataFrame

SIZES = ("resident_bytes", "heap_bytes", "gpu_bytes")
COUNTS = ("python_blocks", "threads", "fds")
COLUMNS = ("step", "seconds", "resident_bytes", "heap_bytes", "python_blocks", "gpu_bytes", "threads", "fds")

Format = Literal["leakmatrix", "mprof", "psrecord", "table"]


@dataclass(frozen=True)
class Choices:
    """Each is the flag of the same name."""

    axis: str | None = None
    column: str | None = None
    unit: str | None = None
    decimal: str | None = None


@dataclass(frozen=True)
class Recording:
    format: Format
    # A trial's columns in our own format, and COLUMNS in any other.
    curve: "DataFrame"
    # There was no step column, so `step` holds the seconds since the first row.
    by_time: bool
    notes: list[str]
