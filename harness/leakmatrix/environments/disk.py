"""Keeps a history's environments within a disk budget. `run` does not use their area of the cache."""

import contextlib
import fcntl
import os
import shutil
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

from leakmatrix.environments.cache import Cache, size_of
from leakmatrix.errors import Interrupted
from leakmatrix.units import GIB

DEFAULT_BUDGET = 20 * GIB
# Making room costs the shared downloads, so it makes plenty.
ROOM_MADE = 0.3
# Locked by whoever uses the environment, which on a cluster's worker may be another process.
USE_LOCK = "in-use.lock"

Result = TypeVar("Result")


def _default_budget(cache: Cache) -> int:
    return min(
        DEFAULT_BUDGET, (shutil.disk_usage(cache.root).free + size_of(cache.place("environments"))) // 2
    )


def _is_in_use(folder: Path) -> bool:
    with contextlib.suppress(FileNotFoundError), (folder / USE_LOCK).open("r+") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


class DiskBudget:
    def __init__(self, cache: Cache, budget: int | None, stop: threading.Event) -> None:
        self._environments, self._downloads = cache.place("environments"), cache.place("uv")
        self._budget, self._stop = _default_budget(cache) if budget is None else budget, stop
        self._building = partial(cache.hold_one, "requests", ["building"])
        self._largest = 0

    @contextlib.contextmanager
    def holding(
        self, build: Callable[[], Result], folders: Callable[[Result], set[Path]]
    ) -> Iterator[Result]:
        """Builds one at a time, once there is room for the largest so far or nothing else is in use."""
        with contextlib.ExitStack() as uses:
            with self._building(self._stop):
                while not self._make_room(self._largest) and any(map(_is_in_use, self._folders())):
                    if self._stop.wait(0.2):
                        raise Interrupted
                result = build()
                for folder in folders(result):
                    fcntl.flock(uses.enter_context((folder / USE_LOCK).open("a+")), fcntl.LOCK_SH)
                    os.utime(folder)
                    self._largest = max(self._largest, size_of(folder))
            yield result

    def trim(self) -> None:
        with self._building(threading.Event()):
            self._make_room(0)

    def _folders(self) -> list[Path]:
        return list(self._environments.glob("*+*"))

    def _make_room(self, needed: int) -> bool:
        if size_of(self._environments, self._downloads) + needed <= self._budget:
            return True
        # Its files are hard links to the environments', and would outlast them.
        shutil.rmtree(self._downloads, ignore_errors=True)
        folders = [path for path in self._folders() if not _is_in_use(path)]
        used = size_of(self._environments)
        for folder in sorted(folders, key=lambda path: path.stat().st_mtime):
            if used + needed <= (1 - ROOM_MADE) * self._budget:
                break
            folder.with_name(folder.name.partition("+")[0]).unlink(missing_ok=True)
            shutil.rmtree(folder)
            used = size_of(self._environments)
        return used + needed <= self._budget
