"""Where the script's time and memory went, among the loops that might have been the one to measure."""

import time
from typing import Any, Dict, List, Optional, Tuple

FEWEST_PASSES = 8


class LoopSurvey:
    def __init__(self) -> None:
        self._seconds: Dict[int, float] = {}
        self._running: Dict[int, float] = {}
        self._memory_by_pass: Dict[int, List[Tuple[int, int]]] = {}
        self._last_left: Optional[float] = None
        self._script_ended: Optional[float] = None

    def note(self, line: int, is_running: bool, passes: int, memory: int) -> None:
        self._memory_by_pass.setdefault(line, []).append((passes, memory))
        self._clock(line, is_running)

    def note_end(self) -> None:
        """The interpreter's shutdown is none of the script's work."""
        self._script_ended = time.monotonic()

    def stop(self) -> Dict[str, Any]:
        for line in list(self._running):
            self._clock(line, False)
        ended = self._script_ended or time.monotonic()
        return {
            "loop_seconds": list(self._seconds.items()),
            "loop_gains": [(line, _late_gain(marks)) for line, marks in self._memory_by_pass.items()],
            "seconds_after_loops": max(0.0, ended - (self._last_left or ended)),
        }

    def _clock(self, line: int, is_running: bool) -> None:
        now = time.monotonic()
        self._seconds[line] = self._seconds.get(line, 0.0) + now - self._running.pop(line, now)
        if is_running:
            self._running[line] = now
        else:
            self._last_left = now


def _late_gain(marks: List[Tuple[int, int]]) -> int:
    """The first passes are warm-up."""
    passes, memory = marks[-1]
    earlier = [size for count, size in marks if count <= passes / 2]
    return memory - earlier[-1] if passes >= FEWEST_PASSES and earlier else 0
