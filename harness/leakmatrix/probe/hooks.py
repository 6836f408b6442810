"""What the instrumented script calls: counts its steps, and decides when to sample."""

import _thread
import collections
import gc
import sys
import threading
import time
import types
from typing import Any, Dict, Tuple

from .channel import Channel
from .sampler import Sampler
from .schedule import Schedule

NAMES = ("on_step", "on_enter", "on_pass", "on_leave", "on_import", "on_start")
SHORTEST_PAUSE_SECONDS = 0.02
# A loop that is entered more often than this is inside another, and is not worth timing.
MOST_TIMED_ENTRIES = 20


def freeze_imports() -> None:
    """Libraries' objects never become garbage, and walking them would be most of a sample's cost."""
    if hasattr(gc, "freeze"):
        gc.freeze()


class IdleHooks:
    def __reduce__(self) -> Tuple[Any, ...]:
        """A function of the script's that is sent to a worker takes hooks that do nothing."""
        return types.SimpleNamespace, (), dict.fromkeys(NAMES, bool)

    def on_import(self) -> None:
        freeze_imports()

    def on_start(self) -> None:
        """Called once the script's opening imports are done."""

    def on_step(self) -> bool:
        """Called as each step begins. True tells the loop to stop."""
        return False

    def finish(self, has_failed: bool) -> None:
        """Called as the interpreter exits."""


class Hooks(IdleHooks):
    def __init__(self, channel: Channel, job: Dict[str, Any]) -> None:
        self._channel = channel
        self._schedule = Schedule(job["expected_steps"])
        self._sampler = Sampler(channel, self._schedule, bool(job["gpu"]))
        self._line = job["loop_line"]
        self._can_break = job["loop_line"] is not None and not job["is_nested"]
        self._is_by_time = job["loop_line"] is None and job["function"] is None
        self._max_steps = sys.maxsize if job["max_steps"] is None else job["max_steps"]
        self._entries: Dict[int, int] = collections.Counter()
        self._passes: Dict[int, int] = collections.defaultdict(int)
        self._sampling = threading.Lock()
        self._steps = self._due = 0
        self._sampled_at = -1

    def on_start(self) -> None:
        if self._is_by_time:
            # Not a threading.Thread, which the script could find and wait for.
            _thread.start_new_thread(self._sample_by_time, ())

    def on_step(self) -> bool:
        if self._steps >= self._due and self._sample_and_check_end():
            return True
        self._steps += 1
        return False

    def on_enter(self, line: int) -> None:
        self._entries[line] += 1
        if self._entries[line] <= MOST_TIMED_ENTRIES:
            self._report_loop(line, True)

    def on_pass(self, line: int) -> None:
        """A pass of an outermost loop that is not the measured one. Reported at each power of two."""
        passes = self._passes[line] = self._passes[line] + 1
        if not passes & (passes - 1) and self._entries[line] <= MOST_TIMED_ENTRIES:
            self._report_loop(line, True)

    def on_leave(self, line: int) -> None:
        if self._entries[line] > MOST_TIMED_ENTRIES:
            return
        # After an exception, the last step did not end.
        if line == self._line and self._can_break and sys.exc_info()[0] in (None, SystemExit):
            self._sample_the_rest()
        self._report_loop(line, False)

    def _report_loop(self, line: int, is_running: bool) -> None:
        passes = self._passes[line]
        self._channel.send({"event": "loop", "line": line, "is_running": is_running, "passes": passes})

    def finish(self, has_failed: bool) -> None:
        if self._channel.is_ours:
            self._channel.send({"event": "end"})
            if not has_failed:
                self._sample_the_rest()
            # Never released, so that no thread samples an interpreter that is shutting down.
            self._sampling.acquire(timeout=10)

    def _sample_the_rest(self) -> None:
        if self._steps:
            self._sample()

    def _sample_and_check_end(self) -> bool:
        if not self._channel.is_ours:
            self._due = sys.maxsize
            return False
        self._sample()
        if self._steps >= self._max_steps and not self._can_break:
            self._channel.send({"event": "enough"})
        return bool(self._steps >= self._max_steps)

    def _sample(self) -> None:
        # Several threads can run the same loop.
        if self._channel.is_ours and self._sampling.acquire(blocking=False):
            try:
                steps = self._steps
                if steps > self._sampled_at:
                    self._sampled_at = steps
                    gap = self._schedule.in_whole_steps(self._sampler.take(steps))
                    self._due = min(steps + gap, self._max_steps)
            finally:
                self._sampling.release()

    def _sample_by_time(self) -> None:
        began, elapsed = time.monotonic(), 0.0
        while True:
            with self._sampling:
                gap = self._sampler.take(elapsed)
            if elapsed >= self._max_steps:
                self._channel.send({"event": "enough"})
            time.sleep(max(min(gap, self._max_steps - elapsed), SHORTEST_PAUSE_SECONDS))
            elapsed = round(time.monotonic() - began, 3)
