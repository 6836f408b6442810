"""The half of the probe beside the case: starts it, reads /proc, enforces the limits, ends it.

The job is the first line of stdin. Anything after it, or the end of stdin, means stop, so a host
that dies takes its cases with it. Events go to stdout: `start`, `sample`, `log`, `on_gpu` once
the case is seen to use its card, `inspection` and, last, `exit`.
"""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from typing import Any, Dict, List, Optional

from . import linux, proctree
from .driver_memory import DriverMemory
from .loop_survey import LoopSurvey
from .nvml import NvmlError
from .outbox import LogRelay, Outbox
from .sample import Sample

STDIN, STDOUT = 0, 1
LAUNCHER = os.path.join(os.path.dirname(__file__), "launch.py")
# Memory is polled often enough that a case filling pages at this rate barely passes its limit.
FASTEST_GROWTH_BYTES_PER_SECOND = 8e9
SHORTEST_POLL, LONGEST_POLL = 0.005, 0.1
LONGEST_CLEAN_UP_SECONDS = 10


class Supervisor:
    def __init__(self, job: Dict[str, Any], outbox: Outbox) -> None:
        self._job = job
        self._outbox = outbox
        self._log = LogRelay(outbox)
        self._driver = self._open_driver(job["gpu"]) if job["gpu"] else None
        self._is_on_gpu = False
        self._earlier_oom_kills = proctree.oom_kills()
        self._channel, case_end = socket.socketpair()
        self._output, output_end = os.pipe()
        self._started = time.monotonic()
        # Its own session keeps the terminal's Ctrl-C away from the case.
        self._case = subprocess.Popen(
            [sys.executable, LAUNCHER, "explainer" if job["explain"] else "recorder", str(case_end.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=output_end,
            stderr=output_end,
            pass_fds=[case_end.fileno()],
            start_new_session=True,
        )
        case_end.close()
        os.close(output_end)
        self._sources = [STDIN, self._output, self._channel.fileno()]
        self._unread = b""
        self._error: Optional[Dict[str, Any]] = None
        self._stop_asked = self._has_enough_steps = False
        self._survey = LoopSurvey()
        self._children_cpu_at_start: Optional[float] = None

    def _open_driver(self, uuid: str) -> Optional[DriverMemory]:
        try:
            return DriverMemory(uuid)
        except NvmlError as error:
            self._log.feed(f"[The driver's figures are missing: {error}]\n".encode())
            return None

    @property
    def case_pid(self) -> int:
        return self._case.pid

    def run(self) -> Dict[str, Any]:
        """Watch the case to its end, and return the `exit` event."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._ask_to_stop)
        try:
            with contextlib.suppress(ConnectionError):
                self._channel.sendall(json.dumps(self._job).encode("ascii") + b"\n")
            ending = self._watch()
        finally:
            self._kill_tree()
        while select.select([self._output], [], [], 0)[0] and self._relay_output():
            pass
        self._log.close()
        return {
            "event": "exit",
            "ending": ending,
            "exit_code": self._case.returncode,
            "error": self._error,
            "seconds": time.monotonic() - self._started,
            **self._survey.stop(),
        }

    def _ask_to_stop(self, *_: object) -> None:
        self._stop_asked = True

    def _watch(self) -> str:
        next_poll = 0.0
        while True:
            self._reap()
            now = time.monotonic()
            ending = self._ending(now)
            if ending:
                return ending
            if now >= next_poll:
                tree = proctree.descendants(os.getpid())
                if self._driver:
                    self._driver.look_for_children([pid for pid in tree if pid != self._case.pid])
                headroom = self._job["memory_limit"] - self._memory_in_use(tree)
                if headroom < 0:
                    return "memory_limit"
                pause = min(max(headroom / FASTEST_GROWTH_BYTES_PER_SECOND, SHORTEST_POLL), LONGEST_POLL)
                next_poll = now + pause
            for source in select.select(self._sources, [], [], next_poll - now)[0]:
                if not self._serve(source):
                    self._sources.remove(source)

    def _ending(self, now: float) -> Optional[str]:
        # The kernel may take only a worker, and leave the case waiting for it.
        if self._job["has_own_cgroup"] and proctree.oom_kills() > self._earlier_oom_kills:
            return "memory_limit"
        if self._case.returncode is not None:
            return "exited"
        if self._has_enough_steps:
            return "enough"
        if self._stop_asked:
            return "stopped"
        return "timeout" if now - self._started >= self._job["timeout"] else None

    def _serve(self, source: int) -> bool:
        """Handle a readable source. False once it has ended."""
        if source == STDIN:
            self._ask_to_stop()
            return False
        return self._relay_output() if source == self._output else self._answer_recorder()

    def _memory_in_use(self, tree: List[int]) -> int:
        total = sum(proctree.quick_anonymous(pid) for pid in tree)
        if len(tree) > 1 and total > self._job["memory_limit"]:
            total = sum(proctree.proportional_anonymous(pid) for pid in tree)
        return total

    def _relay_output(self) -> bool:
        chunk = os.read(self._output, 65536)
        self._log.feed(chunk)
        return bool(chunk)

    def _answer_recorder(self) -> bool:
        try:
            chunk = self._channel.recv(65536)
            *lines, self._unread = (self._unread + chunk).split(b"\n")
            for line in lines:
                message = json.loads(line.decode("ascii"))
                event = message.pop("event")
                if event == "enough":
                    # Left unanswered, so that the script waits for its end.
                    self._has_enough_steps = True
                    break
                if event == "sample":
                    self._complete_sample(message)
                elif event == "loop":
                    memory = sum(map(proctree.quick_anonymous, proctree.descendants(os.getpid())))
                    self._survey.note(memory=memory, **message)
                elif event == "inspection":
                    self._outbox.send({"event": event, "findings": message})
                elif event == "end":
                    self._survey.note_end()
                else:
                    self._error = message
                self._channel.send(b".")
        except ConnectionError:
            return False
        return bool(chunk)

    def _complete_sample(self, message: Dict[str, Any]) -> None:
        sample: Sample[Any] = Sample(message["sample"])
        children = [pid for pid in proctree.descendants(os.getpid()) if pid != self._case.pid]
        proctree.read_tree(sample, self._case.pid, children)
        if self._job["gpu"]:
            self._add_gpu(sample, children, message["on_gpu"], message["has_context"])
        # The recorder sees a child's CPU time only after waiting for it.
        children_cpu = proctree.cpu_seconds(children)
        if self._children_cpu_at_start is None:
            self._children_cpu_at_start = children_cpu
        sample.cpu_seconds = max(0.0, sample.cpu_seconds + children_cpu - self._children_cpu_at_start)
        # No memory at all means that the case died while it was being read.
        if sample.anon_bytes:
            peak = proctree.peak_resident(self._case.pid)
            self._outbox.send({"event": "sample", "sample": vars(sample), "peak_bytes": peak})

    def _add_gpu(self, sample: "Sample[Any]", children: List[int], on_gpu: bool, has_context: bool) -> None:
        if self._driver:
            self._driver.look_for_children(children)
            self._driver.read(sample, [self._case.pid, *children], has_context)
            on_gpu = on_gpu or self._driver.has_seen_child
        if on_gpu and not self._is_on_gpu:
            self._is_on_gpu = True
            self._outbox.send({"event": "on_gpu"})

    def _reap(self) -> None:
        """Collect the case if it has ended, and any adopted orphans."""
        with contextlib.suppress(ChildProcessError):
            for pid, status in iter(lambda: os.waitpid(-1, os.WNOHANG), (0, 0)):
                if pid == self._case.pid:
                    killed = os.WIFSIGNALED(status)
                    self._case.returncode = -os.WTERMSIG(status) if killed else os.WEXITSTATUS(status)

    def _kill_tree(self) -> None:
        # No grace period: the samples are already out, and a leaking case would go on growing.
        deadline = time.monotonic() + LONGEST_CLEAN_UP_SECONDS
        tree = proctree.descendants(os.getpid())
        while tree and time.monotonic() < deadline:
            for pid in tree:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(SHORTEST_POLL)
            self._reap()
            tree = proctree.descendants(os.getpid())


def main() -> None:
    # Unbuffered, so that a stop command right behind the job is left for `select` to see.
    with open(STDIN, "rb", buffering=0, closefd=False) as stdin:
        job = json.loads(stdin.readline().decode("ascii"))
    linux.adopt_orphans()
    huge_pages_disabled = linux.disable_huge_pages()
    outbox = Outbox(STDOUT)
    supervisor = Supervisor(job, outbox)
    outbox.send(
        {
            "event": "start",
            "pid": supervisor.case_pid,
            "huge_pages_disabled": huge_pages_disabled,
            "cpu": proctree.cpu_model(),
        }
    )
    outbox.send(supervisor.run())
    outbox.close()
    # Nothing is left to tidy, and Python's own shutdown would be a tenth of this process's cost.
    os._exit(0)
