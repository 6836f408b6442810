"""What malloc and pymalloc say about themselves. A figure that cannot be read is None."""

import ctypes
import os
import re
from typing import Any, Optional, Tuple

MALLINFO_FIELDS = (
    "arena", "ordblks", "smblks", "hblks", "hblkhd", "usmblks", "fsmblks", "uordblks", "fordblks", "keepcost",
)  # fmt: skip
ALLOCATED_BYTES = re.compile(rb"# bytes in allocated blocks\s*=\s*([\d,]+)")
# Too large for a thread's cache, and too small to be mapped by itself, which would move glibc's threshold.
TEST_BYTES = 100_000


class Mallinfo2(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_size_t) for name in MALLINFO_FIELDS)


class Mallinfo(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_uint32) for name in MALLINFO_FIELDS)


def unwrap(previous: int, wrapped: int) -> int:
    """The value nearest to `previous` that a 32-bit counter would show as `wrapped`."""
    nearest = previous + (wrapped - previous + 2**31) % 2**32 - 2**31
    return nearest if nearest >= 0 else nearest + 2**32


class Malloc:
    """One whose counters we do not know."""

    name = "unknown"

    def used_and_free(self) -> Tuple[Optional[int], Optional[int]]:
        return None, None

    def trim(self) -> Optional[int]:
        """Return free heap pages to the kernel, and say how many bytes that released."""
        before = _resident_anonymous()
        if before is None or not self._release():
            return None
        after = _resident_anonymous()
        return None if after is None else max(0, before - after)

    def _release(self) -> bool:
        return False


class Glibc(Malloc):
    name = "glibc"

    def __init__(self, libc: Any) -> None:
        # mallinfo2 needs glibc 2.33. Before it, the counters wrap at 4 GiB.
        self._wraps = not hasattr(libc, "mallinfo2")
        self._info = libc.mallinfo if self._wraps else libc.mallinfo2
        self._info.restype = Mallinfo if self._wraps else Mallinfo2
        self._trim = libc.malloc_trim
        self._used = self._free = 0

    def used_and_free(self) -> Tuple[Optional[int], Optional[int]]:
        info = self._info()
        used, free = info.uordblks + info.hblkhd, info.fordblks
        if self._wraps:
            used, free = unwrap(self._used, used), unwrap(self._free, free)
        self._used, self._free = used, free
        return used, free

    def _release(self) -> bool:
        self._trim(ctypes.c_size_t(0))
        return True


class Jemalloc(Malloc):
    name = "jemalloc"

    def __init__(self, libc: Any) -> None:
        self._control = libc.mallctl
        self._control.argtypes = [ctypes.c_char_p, *[ctypes.c_void_p] * 3, ctypes.c_size_t]
        self._value, self._size = ctypes.c_uint64(), ctypes.c_size_t(8)

    def used_and_free(self) -> Tuple[Optional[int], Optional[int]]:
        # The thread's cache counts as in use, and the figures move only when the epoch is written.
        self._control(b"thread.tcache.flush", None, None, None, 0)
        self._control(b"epoch", None, None, ctypes.byref(self._value), 8)
        used, active = self._read(b"stats.allocated"), self._read(b"stats.active")
        return used, max(0, active - used)

    def _read(self, name: bytes) -> int:
        failed = self._control(name, ctypes.byref(self._value), ctypes.byref(self._size), None, 0)
        return 0 if failed else self._value.value

    def _release(self) -> bool:
        # That number stands for all arenas.
        return not self._control(b"arena.4096.purge", None, None, None, 0)


class Tcmalloc(Malloc):
    name = "tcmalloc"

    def __init__(self, libc: Any) -> None:
        self._property = libc.MallocExtension_GetNumericProperty
        self._release_free_memory = libc.MallocExtension_ReleaseFreeMemory
        self._value = ctypes.c_size_t()

    def used_and_free(self) -> Tuple[Optional[int], Optional[int]]:
        used, heap = self._read(b"generic.current_allocated_bytes"), self._read(b"generic.heap_size")
        return used, max(0, heap - self._read(b"tcmalloc.pageheap_unmapped_bytes") - used)

    def _read(self, name: bytes) -> int:
        return self._value.value if self._property(name, ctypes.byref(self._value)) else 0

    def _release(self) -> bool:
        self._release_free_memory()
        return True


def find_malloc(libc: Any) -> Malloc:
    """The one whose counter moves. A preloaded allocator leaves glibc's there, standing still."""
    allocate, free = libc["malloc"], libc["free"]
    allocate.restype = ctypes.c_void_p
    for kind in (Jemalloc, Tcmalloc, Glibc):
        try:
            malloc = kind(libc)
        except AttributeError:
            continue
        before = malloc.used_and_free()[0] or 0
        block = ctypes.c_void_p(allocate(ctypes.c_size_t(TEST_BYTES)))
        after = malloc.used_and_free()[0] or 0
        free(block)
        if after - before > TEST_BYTES / 2:
            return malloc
    return Malloc()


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
