"""The recorder's line to the supervisor."""

import json
import os
import threading
from typing import Any, Dict

# Taken now, so that the script cannot patch it, nor --step count its calls.
_encode = json.JSONEncoder().encode


class Channel:
    """Lines of JSON, each answered with one byte."""

    def __init__(self, fd: int) -> None:
        os.set_inheritable(fd, False)
        self._fd = fd
        self._pid = os.getpid()
        self._lock = threading.RLock()

    @property
    def is_ours(self) -> bool:
        """A forked child that runs on into the loop is not the process being measured."""
        return os.getpid() == self._pid

    def read_job(self) -> Any:
        with open(self._fd, "rb", closefd=False) as stream:
            return json.loads(stream.readline().decode("ascii"))

    def send(self, message: Dict[str, Any]) -> None:
        if self.is_ours:
            with self._lock:
                os.write(self._fd, _encode(message).encode("ascii") + b"\n")
                os.read(self._fd, 1)
