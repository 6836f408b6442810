"""Takes one sample inside the case's process.

It keeps none. Each goes to the supervisor at once, and the caller waits until the supervisor has
read /proc, so that all the figures of a sample describe the same moment.
"""

import ctypes
import gc
import resource
import sys
import time
from typing import Any, Dict, Optional

from .allocators import Malloc, Pymalloc
from .channel import Channel
from .frameworks import AllocatorCounters
from .sample import Sample
from .schedule import Schedule


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def clear_type_cache() -> None:
    """It keeps thousands of looked-up names alive, and would look like growth while it fills."""
    clear = getattr(sys, "_clear_internal_caches", None) or getattr(sys, "_clear_type_cache", None)
    if clear is not None:
        clear()


class Sampler:
    def __init__(self, channel: Channel, schedule: Schedule, has_gpu: bool) -> None:
        libc = ctypes.CDLL(None)
        self._malloc = Malloc(libc)
        self._pymalloc = Pymalloc(libc)
        self._gpu = AllocatorCounters() if has_gpu else None
        self._channel = channel
        self._schedule = schedule
        self._loop_seconds = self._loop_cpu = 0.0
        self._resumed = self._resumed_cpu = 0.0

    def take(self, step: float) -> float:
        """Returns the number of steps that should pass before the next sample."""
        paused = time.monotonic()
        if step:
            self._loop_seconds += paused - self._resumed
            self._loop_cpu += _cpu_seconds() - self._resumed_cpu
        sample: Sample[Any] = Sample({})
        sample.step, sample.seconds, sample.cpu_seconds = step, self._loop_seconds, self._loop_cpu
        gpu_use = self._read(sample)
        self._channel.send({"event": "sample", "sample": vars(sample), **gpu_use})
        self._resumed, self._resumed_cpu = time.monotonic(), _cpu_seconds()
        live = (sample.malloc_bytes or 0) + (sample.pymalloc_bytes or 0)
        return self._schedule.gap(step, live, self._loop_seconds, self._resumed - paused)

    def _read(self, sample: "Sample[Any]") -> Dict[str, bool]:
        """Fills in what only the case's own process can tell, and returns whether it uses its GPU."""
        clear_type_cache()
        before = self._live_bytes()
        # A script that turns the collector off really does keep its garbage.
        collects = gc.isenabled()
        if collects:
            gc.collect()
        gpu_use = self._gpu.read(sample) if self._gpu else {}
        trimmed = self._malloc.trim()
        malloc, malloc_free = self._malloc.used_and_free()
        pymalloc = self._pymalloc.used()
        sample.malloc_bytes, sample.malloc_free_bytes, sample.pymalloc_bytes = malloc, malloc_free, pymalloc
        sample.python_blocks = sys.getallocatedblocks() or None
        sample.trimmed_bytes, sample.collected_bytes = trimmed, None
        if collects and before is not None and malloc is not None and pymalloc is not None:
            sample.collected_bytes = max(0, before - malloc - pymalloc)
        return gpu_use

    def _live_bytes(self) -> Optional[int]:
        malloc, pymalloc = self._malloc.used_and_free()[0], self._pymalloc.used()
        return None if malloc is None or pymalloc is None else malloc + pymalloc
