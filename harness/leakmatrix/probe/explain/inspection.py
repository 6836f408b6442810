"""The course of an inspection. Each finding is sent as it is made, so a failure costs only what follows."""

import contextlib
import gc
import sys
import time
from typing import Any, Callable, Dict, Generator, List

from ..channel import Channel
from ..sampler import clear_type_cache
from .gauges import Gauges, collect_garbage
from .holders import LiveHolder
from .reflect import frames_from
from .release import release
from .survey import Survey, thaw_and_collect
from .tracing import Adders, Statements, Tracer

MOST_WATCHED = 6
# Tracing goes on for the first, for the second while nothing is found, and gives up mid-step at the third.
ENOUGH_SECONDS, PATIENT_SECONDS, LONGEST_SECONDS = 0.4, 2.0, 20.0

# Yields the step at which it wants to go on, and is sent the step that has come.
Course = Generator[float, float, float]


class Inspector:
    def __init__(self, channel: Channel, job: Dict[str, Any], loop_thread: Callable[[], int]) -> None:
        self._channel, self._job, self._plan, self._loop_thread = channel, job, job["explain"], loop_thread
        self._gauges = Gauges(bool(job["gpu"]))
        self.tracer = Tracer()
        self._holders: List[LiveHolder] = []
        self._findings: Dict[str, Any] = {}

    def run(self) -> Course:
        plan = self._plan
        first = yield plan["first"]
        survey = Survey(self._job)
        clear_type_cache()
        thaw_and_collect()
        survey.look_first()
        held = self._read_settled()
        last = yield first + plan["last"] - plan["first"]
        gained = self._read_settled() - held
        self._holders, census = survey.look_again()
        self._send(first=first, last=last, gained=gained, collector_is_off=not gc.isenabled(), **census)

        now = yield from self._find_adders(last, (last + plan["end"]) / 2)
        now = yield from self._meter_statements(now, plan["end"])
        thaw_and_collect()
        release(self._holders, self._gauges, plan["gauge"], (last - first) / (now - first))
        self._send(is_finished=True)
        return now

    def _send(self, **findings: Any) -> None:
        self._findings.update(findings, holders=[holder.facts for holder in self._holders])
        self._channel.send({"event": "inspection", **self._findings})

    def _read(self) -> int:
        collect_garbage()
        return self._gauges.read(self._plan["gauge"])

    def _read_settled(self) -> int:
        clear_type_cache()
        return self._read()

    def _trace_steps(self, now: float, end: float, has_found: Callable[[], object]) -> Course:
        began = time.monotonic()
        while now < end and not self.tracer.gave_up:
            if time.monotonic() - began > (ENOUGH_SECONDS if has_found() else PATIENT_SECONDS):
                break
            now = yield now + self._plan["tick"]
        return now

    def _find_adders(self, now: float, end: float) -> Course:
        watched = self._holders[:MOST_WATCHED]
        watchers = [holder.watcher() for holder in watched]
        if any(watchers):
            adders = Adders(self._job["path"], watchers)
            self.tracer.join()
            self.tracer.start(adders, min(LONGEST_SECONDS, self._plan["seconds"]))
            now = yield from self._trace_steps(now, end, lambda: not watchers[0] or adders.counts[0])
            self.tracer.stop()
            for holder, lines in zip(watched, adders.found()):
                holder.facts["lines"] = lines
            self._send()
        return now

    def _meter_statements(self, now: float, end: float) -> Course:
        thread = self._loop_thread()
        frames = frames_from(sys._current_frames().get(thread))
        own = [frame for frame in frames if frame.f_code.co_filename == self._job["path"]]
        if not own or now + 2 * self._plan["tick"] > end:
            return now
        # Collecting after every statement is affordable only among new objects.
        collect_garbage()
        with contextlib.suppress(AttributeError):
            gc.freeze()
        loop = own[0] if self._job["loop_line"] else own[-1]
        statements = Statements(loop, thread, self._plan["statements"], self._read)
        del own, loop
        self.tracer.join()
        self.tracer.start(statements, min(LONGEST_SECONDS, self._plan["seconds"]))
        # In the first step, the garbage of the step before is frozen.
        start = yield now + self._plan["tick"]
        statements.forget()
        now = yield from self._trace_steps(
            start, min(end, start + self._plan["last"] - self._plan["first"]), lambda: now
        )
        if now > start and not self.tracer.gave_up:
            self.tracer.stop()
            self._send(statements=statements.found(now - start))
        self.tracer.stop()
        return now
