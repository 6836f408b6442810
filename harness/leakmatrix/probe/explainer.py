"""Takes the recorder's place in a trial that is inspected, and not sampled."""

import _thread
import sys
import threading
import traceback
from time import monotonic, sleep
from typing import Any, Dict

from . import recorder
from .channel import Channel
from .explain.inspection import Inspector
from .hooks import IdleHooks

POLL_SECONDS = 0.02


class InspectingHooks(IdleHooks):
    def __init__(self, channel: Channel, job: Dict[str, Any]) -> None:
        self._channel = channel
        self._is_by_time = job["loop_line"] is None and job["function"] is None
        main_thread = threading.get_ident()
        self._inspection = Inspector(channel, job, main_thread if self._is_by_time else None)
        self._course = self._inspection.run()
        self._steps, self._due = 0, next(self._course)
        self._inspecting = threading.Lock()
        self._began = monotonic()

    def on_start(self) -> None:
        if self._is_by_time:
            self._began = monotonic()
            _thread.start_new_thread(self._go_by_time, ())

    def on_step(self) -> bool:
        # Several threads can run the same loop.
        if self._is_due() and self._channel.is_ours and self._inspecting.acquire(blocking=False):
            self._go_on()
            self._inspecting.release()
        self._steps += 1
        return False

    def finish(self, has_failed: bool) -> None:
        # Never released, so that no thread inspects an interpreter that is shutting down.
        if self._channel.is_ours and self._inspecting.acquire() and self._inspection.is_between_looks:
            self._inspection.has_script_ended = True
            self._go_on()

    def _now(self) -> float:
        return monotonic() - self._began if self._is_by_time else self._steps

    def _is_due(self) -> bool:
        return self._now() >= self._due or self._inspection.budget.is_short()

    def _go_by_time(self) -> None:
        while True:
            while not self._is_due():
                sleep(POLL_SECONDS)
            with self._inspecting:
                now = self._now()
                self._go_on()
                # The script stood still meanwhile.
                self._began = monotonic() - now

    def _go_on(self) -> None:
        try:
            self._due = self._course.send(self._now())
            return
        except StopIteration:
            pass
        except Exception as error:
            # Its message could hold the user's data.
            traceback.print_tb(error.__traceback__)
            sys.stderr.write(f"The inspection raised {type(error).__name__}.\n")
            self._inspection.note_failure()
        # A script that is ending keeps its own exit status.
        if not self._inspection.has_script_ended:
            self._channel.send({"event": "enough"})


def main() -> None:
    recorder.main(InspectingHooks)
