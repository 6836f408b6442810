"""What malloc and pymalloc say about themselves. A figure that cannot be read is None."""

import ctypes
import os
import re
from typing import Any, Optional, Tuple

MALLINFO_FIELDS = (
    "arena", "ordblks", "smblks", "hblks", "hblkhd", "usmblks", "fsmblks", "uordblks", "fordblks", "keepcost",
)  # fmt: skip
ALLOCATED_BYTES = re.compile(rb"# bytes in allocated blocks\s*=\s*([\d,]+)")


class Mallinfo2(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_size_t) for name in MALLINFO_FIELDS)


class Mallinfo(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_uint32) for name in MALLINFO_FIELDS)


def unwrap(previous: int, wrapped: int) -> int:
    """The value nearest to `previous` that a 32-bit counter would show as `wrapped`."""
    nearest = previous + (wrapped - previous + 2**31) % 2**32 - 2**31
    return nearest if nearest >= 0 else nearest + 2**32


class Malloc:
    def __init__(self, libc: Any) -> None:
        # mallinfo2 needs glibc 2.33. Before it, the counters wrap at 4 GiB.
        self._wraps = not hasattr(libc, "mallinfo2")
        self._info = getattr(libc, "mallinfo" if self._wraps else "mallinfo2", None)
        if self._info is not None:
            self._info.restype = Mallinfo if self._wraps else Mallinfo2
        self._trim = getattr(libc, "malloc_trim", None)
        self._used = self._free = 0

    def used_and_free(self) -> Tuple[Optional[int], Optional[int]]:
        if self._info is None:
            return None, None
        info = self._info()
        used, free = info.uordblks + info.hblkhd, info.fordblks
        if self._wraps:
            used, free = unwrap(self._used, used), unwrap(self._free, free)
        self._used, self._free = used, free
        return used, free

    def trim(self) -> Optional[int]:
        """Return free heap pages to the kernel, and say how many bytes that released."""
        if self._trim is None:
            return None
        before = _resident_anonymous()
        self._trim(ctypes.c_size_t(0))
        after = _resident_anonymous()
        return None if before is None or after is None else max(0, before - after)


def _resident_anonymous() -> Optional[int]:
    try:
        with open("/proc/self/statm", "rb", buffering=0) as statm:
            _, resident, shared = statm.read(200).split()[:3]
    except OSError:
        # A script that leaks descriptors may have left none.
        return None
    return (int(resident) - int(shared)) * os.sysconf("SC_PAGE_SIZE")


class Pymalloc:
    """Calls the function behind `sys._debugmallocstats`, which itself can only write to stderr."""

    def __init__(self, libc: Any) -> None:
        self._libc = libc
        self._text = ctypes.create_string_buffer(32768)
        libc.fmemopen.restype = ctypes.c_void_p
        self._stream = ctypes.c_void_p(libc.fmemopen(self._text, ctypes.c_size_t(len(self._text)), b"w"))
        self._print_stats = getattr(getattr(ctypes, "pythonapi", None), "_PyObject_DebugMallocStats", None)

    def used(self) -> Optional[int]:
        if self._print_stats is None or not self._stream:
            return None
        self._libc.rewind(self._stream)
        self._print_stats(self._stream)
        self._libc.fflush(self._stream)
        match = ALLOCATED_BYTES.search(self._text.value)
        return int(match.group(1).replace(b",", b"")) if match else None
