"""Takes the recorder's place in a trial that is inspected, and not sampled."""

import _thread
import sys
import threading
import time
import traceback
from typing import Any, Dict

from . import recorder
from .channel import Channel
from .explain.inspection import Inspector
from .hooks import IdleHooks


class InspectingHooks(IdleHooks):
    def __init__(self, channel: Channel, job: Dict[str, Any]) -> None:
        self._channel = channel
        self._is_by_time = job["loop_line"] is None and job["function"] is None
        main_thread = threading.get_ident()
        self._inspection = Inspector(
            channel, job, (lambda: main_thread) if self._is_by_time else threading.get_ident
        )
        self._course = self._inspection.run()
        self._steps, self._due = 0, next(self._course)
        self._inspecting = threading.Lock()

    def on_start(self) -> None:
        if self._is_by_time:
            self._inspection.tracer.join()
            _thread.start_new_thread(self._go_by_time, ())

    def on_step(self) -> bool:
        # Several threads can run the same loop.
        if self._steps >= self._due and self._channel.is_ours and self._inspecting.acquire(blocking=False):
            self._go_on(self._steps)
            self._inspecting.release()
        self._steps += 1
        return False

    def _go_by_time(self) -> None:
        began = time.monotonic()
        while True:
            time.sleep(max(0.0, began + self._due - time.monotonic()))
            self._go_on(time.monotonic() - began)

    def _go_on(self, now: float) -> None:
        try:
            self._due = self._course.send(now)
            return
        except StopIteration:
            pass
        except Exception as error:
            # Its message could hold the user's data.
            traceback.print_tb(error.__traceback__)
            sys.stderr.write(f"The inspection raised {type(error).__name__}.\n")
        self._channel.send({"event": "enough"})


def main() -> None:
    recorder.main(InspectingHooks)
