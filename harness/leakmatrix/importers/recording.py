"""A curve read from a file."""

from typing import TYPE_CHECKING, Literal

from msgspec import Struct

if TYPE_CHECKING:
    from pandas import DataFrame

SIZES = ("resident_bytes", "heap_bytes", "gpu_bytes")
COUNTS = ("python_blocks", "threads", "fds")
COLUMNS = ("step", "seconds", "resident_bytes", "heap_bytes", "python_blocks", "gpu_bytes", "threads", "fds")

Format = Literal["leakmatrix", "mprof", "psrecord", "table"]


class Recording(Struct, frozen=True):
    format: Format
    # A trial's columns in our own format, and COLUMNS in any other.
    curve: "DataFrame"
    # There was no step column, so `step` holds the seconds since the first row.
    by_time: bool
    notes: list[str]
