"""Where the script's time went, among the loops that might have been the one to measure."""

import time
from typing import Any, Dict, Optional


class LoopClock:
    def __init__(self) -> None:
        self._seconds: Dict[int, float] = {}
        self._running: Dict[int, float] = {}
        self._last_left: Optional[float] = None

    def note(self, line: int, is_running: bool) -> None:
        now = time.monotonic()
        self._seconds[line] = self._seconds.get(line, 0.0) + now - self._running.pop(line, now)
        if is_running:
            self._running[line] = now
        else:
            self._last_left = now

    def stop(self) -> Dict[str, Any]:
        for line in list(self._running):
            self.note(line, False)
        after = 0.0 if self._last_left is None else time.monotonic() - self._last_left
        return {"loop_seconds": list(self._seconds.items()), "seconds_after_loops": after}
