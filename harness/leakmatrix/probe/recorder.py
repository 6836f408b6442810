"""The half of the probe inside the case's process: runs the script and reads its allocators.

It keeps no samples. Each goes to the supervisor at once, and the loop waits until the supervisor
has read /proc, so that all the figures of a sample describe the same moment.
"""

import builtins
import ctypes
import gc
import json
import linecache
import os
import resource
import sys
import time
import traceback
import types
from typing import Any, Dict, Optional

from . import instrument, linux
from .allocators import Malloc, Pymalloc
from .frameworks import AllocatorWitness, is_out_of_gpu_memory
from .visibility import pin_visible_devices

# The gap between samples is a share of the steps so far, so a loop cut short at any point has a
# usable curve. Within these bounds it is as narrow as the time that a sample costs allows.
NARROWEST_GAP = 1 / 64
WIDEST_GAP = 1 / 12
SAMPLING_TIME_SHARE = 0.1


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _clear_type_cache() -> None:
    """It keeps thousands of looked-up names alive, and would look like growth while it fills."""
    clear = getattr(sys, "_clear_internal_caches", None) or getattr(sys, "_clear_type_cache", None)
    if clear is not None:
        clear()


class Channel:
    """Lines of JSON to the supervisor, each answered with one byte."""

    def __init__(self, fd: int) -> None:
        os.set_inheritable(fd, False)
        self._fd = fd
        self._pid = os.getpid()

    def read_job(self) -> Any:
        with open(self._fd, "rb", closefd=False) as stream:
            return json.loads(stream.readline().decode("ascii"))

    def send(self, message: Dict[str, Any]) -> None:
        # A forked child that runs on into the loop is not the process being measured.
        if os.getpid() == self._pid:
            os.write(self._fd, json.dumps(message).encode("ascii") + b"\n")
            os.read(self._fd, 1)


class Recorder:
    def __init__(self, channel: Channel, max_steps: Optional[int], has_gpu: bool) -> None:
        libc = ctypes.CDLL(None)
        self._malloc = Malloc(libc)
        self._pymalloc = Pymalloc(libc)
        self._gpu = AllocatorWitness() if has_gpu else None
        self._channel = channel
        self._max_steps = sys.maxsize if max_steps is None else max_steps
        self._steps = 0
        self._sampled_at = -1
        self._due = 0
        self._has_exited = False
        self._loop_seconds = self._loop_cpu = 0.0
        self._resumed = self._resumed_cpu = 0.0

    def on_step(self) -> bool:
        """Called as each pass of the loop begins. True tells the loop to stop."""
        if self._steps >= self._due:
            if self._steps > self._sampled_at:
                self._sample()
            if self._steps >= self._max_steps:
                return True
        self._steps += 1
        return False

    def on_loop_exit(self) -> None:
        # A short loop that is entered again and again must not pay for a sample every time.
        if not self._has_exited and self._steps > max(self._sampled_at, 0):
            self._sample()
        self._has_exited = True

    def _live_bytes(self) -> Optional[int]:
        malloc, pymalloc = self._malloc.used_and_free()[0], self._pymalloc.used()
        return None if malloc is None or pymalloc is None else malloc + pymalloc

    def _collect(self) -> Optional[int]:
        # A script that turns the collector off really does keep its garbage.
        if not gc.isenabled():
            return None
        before = self._live_bytes()
        gc.collect()
        after = self._live_bytes()
        return None if before is None or after is None else max(0, before - after)

    def _sample(self) -> None:
        paused = time.monotonic()
        if self._steps:
            self._loop_seconds += paused - self._resumed
            self._loop_cpu += _cpu_seconds() - self._resumed_cpu
        self._channel.send(self._read())
        self._sampled_at = self._steps
        self._resumed, self._resumed_cpu = time.monotonic(), _cpu_seconds()
        self._due = min(self._steps + self._gap(self._resumed - paused), self._max_steps)

    def _read(self) -> Dict[str, Any]:
        _clear_type_cache()
        collected = self._collect()
        gpu = self._gpu.read() if self._gpu else {}
        trimmed = self._malloc.trim()
        malloc, malloc_free = self._malloc.used_and_free()
        return {
            "event": "sample",
            "step": self._steps,
            "seconds": self._loop_seconds,
            "cpu_seconds": self._loop_cpu,
            "malloc_bytes": malloc,
            "malloc_free_bytes": malloc_free,
            "pymalloc_bytes": self._pymalloc.used(),
            "python_blocks": sys.getallocatedblocks() or None,
            "collected_bytes": collected,
            "trimmed_bytes": trimmed,
            **gpu,
        }

    def _gap(self, sample_seconds: float) -> int:
        steps_per_second = self._steps / max(self._loop_seconds, 1e-9)
        affordable = steps_per_second * sample_seconds / SAMPLING_TIME_SHARE
        return max(1, int(min(max(affordable, self._steps * NARROWEST_GAP), self._steps * WIDEST_GAP)))


def _become_script(path: str, source: str) -> Dict[str, Any]:
    """Make this process look like `python path`, and return the script's globals."""
    module = types.ModuleType("__main__")
    module.__file__ = path
    module.__dict__["__builtins__"] = builtins
    sys.modules["_leakmatrix_launcher"] = sys.modules["__main__"]
    sys.modules["__main__"] = module
    sys.argv = [path]
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    # Tracebacks and AutoGraph must see the variant that runs, not the file on disk.
    linecache.cache[path] = (len(source), None, [line + "\n" for line in source.split("\n")], path)
    return module.__dict__


def _print_script_traceback(error: BaseException, path: str) -> None:
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_filename != path:
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)


def main() -> None:
    linux.die_with_parent()
    linux.volunteer_for_oom_kill()
    pin_visible_devices()
    channel = Channel(int(sys.argv[2]))
    job = channel.read_job()
    recorder = Recorder(channel, job["max_steps"], bool(job["gpu"]))
    setattr(builtins, instrument.STEP_HOOK, recorder.on_step)
    setattr(builtins, instrument.EXIT_HOOK, recorder.on_loop_exit)
    script_globals = _become_script(job["path"], job["source"])
    try:
        exec(instrument.compile_with_hooks(job["source"], job["path"], job["loop_line"]), script_globals)
    except Exception as error:
        _print_script_traceback(error, job["path"])
        first_line = (str(error).strip().splitlines() or [""])[0][:300]
        channel.send(
            {
                "event": "error",
                "type": type(error).__name__,
                "message": first_line,
                "out_of_gpu_memory": bool(job["gpu"]) and is_out_of_gpu_memory(error),
            }
        )
        sys.exit(1)
