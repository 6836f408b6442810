"""The user's cache folder: entries that are built once, safely, by whichever run gets there first."""

import contextlib
import fcntl
import os
import shutil
import stat
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock
import platformdirs

from leakmatrix.errors import InputError, Interrupted
from leakmatrix.files import link_atomically

IN_USE_LOCK = "in-use.lock"


class Cache:
    def __init__(self) -> None:
        self.root = platformdirs.user_cache_path("leakmatrix").absolute()

    @contextlib.contextmanager
    def _locked(self, mode: int) -> Iterator[None]:
        self.root.mkdir(parents=True, exist_ok=True)
        with (self.root / IN_USE_LOCK).open("a+") as lock:
            fcntl.flock(lock, mode)
            yield

    def in_use(self) -> contextlib.AbstractContextManager[None]:
        """Keeps `empty` from pulling an environment out from under a run."""
        return self._locked(fcntl.LOCK_SH)

    def find(self, kind: str, key: str) -> Path | None:
        link = self.root / kind / key
        return link.resolve() if link.is_dir() else None

    def get_or_build(
        self,
        kind: str,
        key: str,
        build: Callable[[Path], None],
        is_intact: Callable[[Path], bool],
        stop: threading.Event,
    ) -> Path:
        """Each attempt gets a new folder, and a link to it is made only once it is whole.

        So a killed build is never used, and its orphaned installer cannot spoil the next attempt.
        """
        link = self.root / kind / key
        link.parent.mkdir(parents=True, exist_ok=True)
        with _acquire(link.with_name(f"{key}.lock"), stop):
            if (found := self.find(kind, key)) and is_intact(found):
                return found
            for abandoned in link.parent.glob(f"{key}+*"):
                shutil.rmtree(abandoned, ignore_errors=True)
            folder = Path(tempfile.mkdtemp(prefix=f"{key}+", dir=link.parent)).resolve()
            try:
                build(folder)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
            link_atomically(link, folder)
            return folder

    def size(self) -> int:
        """Files that several environments share by hard links count once."""
        sizes = {}
        for folder, _, names in os.walk(self.root):
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    status = os.lstat(os.path.join(folder, name))
                    sizes[status.st_ino] = status.st_size if stat.S_ISREG(status.st_mode) else 0
        return sum(sizes.values())

    def empty(self) -> int:
        """Remove every entry, and return the bytes freed."""
        try:
            with self._locked(fcntl.LOCK_EX | fcntl.LOCK_NB):
                size = self.size()
                # Links go first, so that an interrupted removal leaves no half of an entry in use.
                for link in filter(Path.is_symlink, list(self.root.glob("*/*"))):
                    link.unlink()
                for folder in filter(Path.is_dir, list(self.root.iterdir())):
                    shutil.rmtree(folder)
                return size
        except BlockingIOError as error:
            raise InputError("A run is using the cache. Let it finish, then clean again.") from error


@contextlib.contextmanager
def _acquire(path: Path, stop: threading.Event) -> Iterator[None]:
    lock = filelock.FileLock(path)
    while not lock.is_locked:
        if stop.is_set():
            raise Interrupted
        with contextlib.suppress(filelock.Timeout):
            lock.acquire(timeout=0.2)
    try:
        yield
    finally:
        lock.release()
