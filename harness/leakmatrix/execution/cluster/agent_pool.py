"""A worker's agents. Each is kept for a moment, since starting one costs more than a small cell does."""

import contextlib
import os
import selectors
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator

CHECK_SECONDS, IDLE_SECONDS = 0.2, 2
LONGEST_COMPLAINT = 1000
# How the agent's two kinds of line begin.
REPLY, PROGRESS = '{"type": "Reply"', '{"type": "Progress"'

_idle: list["Agent"] = []
_choosing = threading.Lock()


class Agent:
    def __init__(self) -> None:
        self._complaints = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "leakmatrix.execution.cluster.agent"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._complaints,
            start_new_session=True,
        )
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._input, self._output = self._process.stdin, self._process.stdout
        self._idle_timer: threading.Timer | None = None

    @classmethod
    def acquire(cls) -> "Agent":
        with _choosing:
            agent = _idle.pop() if _idle else None
        if agent and agent._idle_timer:
            agent._idle_timer.cancel()
        return agent if agent and agent._process.poll() is None else cls()

    def lines(self, task: str, workspace: bytes, is_unwanted: Callable[[], bool]) -> Iterator[str]:
        """Up to its reply, or to its death."""
        with contextlib.suppress(BrokenPipeError):
            self._input.writelines([f"{task}\n{len(workspace)}\n".encode(), workspace])
            self._input.flush()
        unread = b""
        with selectors.DefaultSelector() as selector:
            selector.register(self._output, selectors.EVENT_READ)
            while True:
                if is_unwanted():
                    self._close_input()
                if not selector.select(CHECK_SECONDS):
                    continue
                if not (chunk := os.read(self._output.fileno(), 2**20)):
                    return
                *lines, unread = (unread + chunk).split(b"\n")
                for line in (line.decode(errors="replace") for line in lines):
                    yield line
                    if line.startswith(REPLY):
                        return

    def release(self) -> None:
        if self._input.closed:
            self.close()
            return
        self._idle_timer = threading.Timer(IDLE_SECONDS, close_idle_agents, [self])
        self._idle_timer.daemon = True
        with _choosing:
            self._idle_timer.start()
            _idle.append(self)

    def close(self) -> str:
        """The end of its error output."""
        self._close_input()
        with self._process, self._complaints:
            self._process.wait()
            self._complaints.seek(0)
            complaint = self._complaints.read().decode(errors="replace").strip()
        return complaint[-LONGEST_COMPLAINT:] or f"it ended with status {self._process.returncode}"

    def _close_input(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._input.close()


def close_idle_agents(only: Agent | None = None) -> None:
    with _choosing:
        leaving = [agent for agent in _idle if only in (agent, None)]
        _idle[:] = [agent for agent in _idle if agent not in leaving]
    for agent in leaving:
        agent.close()
