"""Runs the probe as a child process on this machine."""

import contextlib
import json
import os
import selectors
import signal
import subprocess
import tempfile
import threading
from collections.abc import Generator, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any

NAME = "local"
LAUNCHER = Path(__file__).parents[1] / "probe" / "launch.py"
STOP_CHECK_SECONDS = 0.1

Event = dict[str, Any]


@dataclass(frozen=True)
class Job:
    path: str
    source: str
    loop_line: int
    max_steps: int | None
    memory_limit: int
    timeout: float


def run_probe(
    executable: Path, variables: dict[str, str], job: Job, stop: threading.Event
) -> Generator[Event, None, None]:
    """The supervisor's events. If it is itself killed, they end without an `exit`."""
    with (
        tempfile.TemporaryFile() as complaints,
        subprocess.Popen(
            [executable, LAUNCHER, "supervisor"],
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=complaints,
            start_new_session=True,
        ) as supervisor,
    ):
        assert supervisor.stdin is not None
        assert supervisor.stdout is not None
        with contextlib.suppress(BrokenPipeError):
            supervisor.stdin.write(json.dumps(asdict(job)).encode() + b"\n")
            supervisor.stdin.flush()
        case_group = None
        for event in _read_events(supervisor.stdout, supervisor.stdin, stop):
            if event["event"] in ("start", "exit"):
                case_group = event.get("pid")
            yield event
        if case_group:
            # The case dies with its supervisor, but its children would not.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(case_group, signal.SIGKILL)
        complaints.seek(0)
        if text := complaints.read().decode(errors="replace"):
            yield {"event": "log", "text": text}


def _read_events(events: IO[bytes], commands: IO[bytes], stop: threading.Event) -> Iterator[Event]:
    unread = b""
    with selectors.DefaultSelector() as selector:
        selector.register(events, selectors.EVENT_READ)
        while True:
            if stop.is_set():
                with contextlib.suppress(BrokenPipeError):
                    commands.close()
            if not selector.select(STOP_CHECK_SECONDS):
                continue
            chunk = os.read(events.fileno(), 65536)
            if not chunk:
                return
            *lines, unread = (unread + chunk).split(b"\n")
            # An interpreter's start-up files may print lines of their own.
            yield from (json.loads(line) for line in lines if line.startswith(b'{"event"'))
