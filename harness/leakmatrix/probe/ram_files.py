"""Memory that the tree keeps in files: shared memory, memfds, System V segments, and files on a RAM disk.

No process's figures count such a file unless it is mapped, and the kernel does not say who made it. So a
file is the tree's once one of its processes is seen to have it open for writing.
"""

import contextlib
import os
import re
import stat
from typing import Dict, List, Set, Tuple

from . import proctree
from .writer_trap import WriterTrap

RAM_FILE_SYSTEMS = (b"tmpfs", b"ramfs")
BLOCK_BYTES = 512
# Files that are closed again between samples are looked for once RAM disks have gained this much unexplained.
SMALLEST_UNEXPLAINED = 32 * 1024

Inode = Tuple[int, int]


def _ram_disks() -> Dict[int, str]:
    """The writable ones, by device."""
    disks: Dict[int, str] = {}
    for _, point, kind, options, *_ in proctree.table("/proc/self/mounts"):
        if kind in RAM_FILE_SYSTEMS and options.startswith(b"rw"):
            folder = os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code.group(1), 8)]), point))
            with contextlib.suppress(OSError):
                disks.setdefault(os.stat(folder).st_dev, folder)
    return disks


class RamFiles:
    def __init__(self) -> None:
        self._disks = _ram_disks()
        self._prefixes = ("/memfd:", *self._disks.values())
        self._ours: Set[Inode] = set()
        self._folders: Set[str] = set()
        self._pids: Set[int] = set()
        self._unexplained_at_start = self._disks_used()
        self._worth_a_trap = SMALLEST_UNEXPLAINED
        self.trap = WriterTrap()

    def size(self, tree: List[int]) -> int:
        sizes = {**self._claim(tree), **self._closed_files()}
        self._ours = set(sizes)
        on_disks = sum(size for (device, _), size in sizes.items() if device in self._disks)
        unexplained = self._disks_used() - on_disks - self._unexplained_at_start
        if unexplained >= self._worth_a_trap:
            # It may well be another job's, so each search takes twice the cause.
            self._worth_a_trap = 2 * unexplained
            self.trap.set([*self._folders, *self._disks.values()], tree[0])
        return sum(sizes.values()) + self._segments(tree)

    def catch_writer(self, tree: List[int]) -> None:
        def has_found_more() -> bool:
            known = len(self._ours)
            self._claim(tree)
            return len(self._ours) > known

        self.trap.spring(has_found_more)

    def _claim(self, tree: List[int]) -> Dict[Inode, int]:
        """The sizes of those that are open now."""
        sizes = {}
        for link in (link for pid in tree for link in proctree.descriptors(pid)):
            with contextlib.suppress(OSError):
                path = os.readlink(link)
                if not (path.startswith(self._prefixes) and os.lstat(link).st_mode & stat.S_IWUSR):
                    continue
                status = os.stat(link)
                is_in_ram = status.st_dev in self._disks or path.startswith("/memfd:")
                if is_in_ram and stat.S_ISREG(status.st_mode):
                    sizes[status.st_dev, status.st_ino] = BLOCK_BYTES * status.st_blocks
                    self._folders.update([os.path.dirname(path)] if status.st_nlink else [])
        self._ours.update(sizes)
        return sizes

    def _closed_files(self) -> Dict[Inode, int]:
        """By inode, since a file is often written under one name and kept under another."""
        sizes = {}
        for folder in self._folders:
            with contextlib.suppress(OSError):
                device = os.stat(folder).st_dev
                for entry in list(os.scandir(folder)):
                    if (device, entry.inode()) in self._ours:
                        with contextlib.suppress(OSError):
                            sizes[device, entry.inode()] = BLOCK_BYTES * entry.stat().st_blocks
        return sizes

    def _segments(self, tree: List[int]) -> int:
        self._pids.update(tree)
        names, *rows = proctree.table("/proc/sysvipc/shm") or [[]]
        segments = (dict(zip(names, row)) for row in rows)
        return sum(
            int(each[b"rss"]) + int(each[b"swap"]) for each in segments if int(each[b"cpid"]) in self._pids
        )

    def _disks_used(self) -> int:
        used = 0
        for folder in self._disks.values():
            with contextlib.suppress(OSError):
                usage = os.statvfs(folder)
                used += (usage.f_blocks - usage.f_bfree) * usage.f_frsize
        return used
