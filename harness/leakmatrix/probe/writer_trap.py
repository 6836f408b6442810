"""Pauses the case whenever anyone writes to a RAM disk, so that its open files can be seen.

inotify does not say who wrote, and the file is closed again within microseconds. But the kernel can send
a signal with each event, and SIGSTOP takes hold before the writer's system call returns.
"""

import contextlib
import ctypes
import fcntl
import os
import signal
import struct
import time
from typing import Callable, Dict, List, Optional

from . import proctree

IN_MODIFY, IN_CREATE, IN_ISDIR = 0x2, 0x100, 0x40000000
F_SETSIG = 10
EVENT = struct.Struct("iIII")
MOST_FOLDERS = 256
# After so many pauses in a row that found nothing new, only new files count, and then nothing does.
MOST_IDLE_WRITES, MOST_IDLE_PAUSES = 16, 64
LONGEST_WAIT_SECONDS = 0.02


class WriterTrap:
    def __init__(self) -> None:
        self.fd: Optional[int] = None
        self._libc = ctypes.CDLL(None)
        self._watched: Dict[int, str] = {}
        self._case = self._group = self._idle = self._mask = 0

    def set(self, folders: List[str], case: int) -> None:
        with contextlib.suppress(OSError):
            self._case, self._group, self._idle = case, os.getpgid(case), 0
            if self.fd is None:
                fd = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
                if fd < 0:
                    return
                self.fd = fd
                fcntl.fcntl(fd, F_SETSIG, signal.SIGSTOP)
                fcntl.fcntl(fd, fcntl.F_SETFL, os.O_NONBLOCK | os.O_ASYNC)
            # After O_ASYNC, which makes the caller the owner.
            fcntl.fcntl(self.fd, fcntl.F_SETOWN, -self._group)
            self._mask = IN_CREATE | IN_MODIFY
            self._watch(folders)

    def spring(self, look: Callable[[], bool]) -> None:
        """`look` is called while the case is paused, and says whether it found anything new."""
        deadline = time.monotonic() + LONGEST_WAIT_SECONDS
        while not proctree.is_stopped(self._case) and time.monotonic() < deadline:
            time.sleep(0.00005)
        new_folders = self._read_events()
        self._watch(new_folders)
        self._idle = 0 if look() else self._idle + 1
        if self._idle == MOST_IDLE_WRITES:
            self._mask = IN_CREATE
            self._watch(list(self._watched.values()))
        elif self._idle == MOST_IDLE_PAUSES and self.fd is not None:
            os.close(self.fd)
            self.fd, self._watched = None, {}
        self._resume()

    def release(self) -> None:
        """For a pause whose event had been read already."""
        if self._case and proctree.is_stopped(self._case):
            self.spring(bool) if self.fd is not None else self._resume()

    def _resume(self) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self._group, signal.SIGCONT)

    def _watch(self, folders: List[str]) -> None:
        """And those inside them, the newest first."""
        pending = list(folders)
        for folder in pending:
            self._watched[self._libc.inotify_add_watch(self.fd, os.fsencode(folder), self._mask)] = folder
            with contextlib.suppress(OSError):
                device = os.stat(folder).st_dev
                inside = [entry for entry in os.scandir(folder) if entry.is_dir(follow_symlinks=False)]
                inside.sort(key=lambda entry: -entry.stat().st_mtime)
                paths = [entry.path for entry in inside if entry.stat().st_dev == device]
                pending += paths[: max(0, MOST_FOLDERS - len(pending))]

    def _read_events(self) -> List[str]:
        """Returns the folders that were made."""
        folders, offset, events = [], 0, b""
        with contextlib.suppress(BlockingIOError):
            events = os.read(self.fd or -1, 65536)
        while offset < len(events):
            watch, mask, _, length = EVENT.unpack_from(events, offset)
            offset += EVENT.size + length
            if mask & IN_ISDIR and watch in self._watched:
                name = events[offset - length : offset].rstrip(b"\0")
                folders.append(os.path.join(self._watched[watch], os.fsdecode(name)))
        return folders
