"""This machine: what it is, and how many cores and how much memory are really ours to use."""

import os
import platform
from collections.abc import Iterator
from pathlib import Path

from leakmatrix.probe.proctree import cpu_model
from leakmatrix.store.records import Host
from leakmatrix.units import KIB

# The limit's file, and the row of memory.stat that counts memory the kernel cannot drop.
CGROUP_V2_MEMORY = ("memory.max", "anon")
CGROUP_V1_MEMORY = ("memory.limit_in_bytes", "total_rss")


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _meminfo(name: str) -> int:
    rows = map(str.split, Path("/proc/meminfo").read_text().splitlines())
    return next(int(row[1]) for row in rows if row[0] == f"{name}:") * KIB


def _cgroups(controller: str, root: Path) -> Iterator[Path]:
    """This process's cgroup folders and their ancestors, since a limit on any of them binds."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controllers / folder


def available_memory(root: Path = Path("/")) -> int:
    room = [_meminfo("MemAvailable")]
    for folder in _cgroups("memory", root):
        usage = dict(row.split() for row in _read(folder / "memory.stat").splitlines())
        for limit_file, used in (CGROUP_V2_MEMORY, CGROUP_V1_MEMORY):
            if (limit := _read(folder / limit_file)).isdigit():
                room.append(max(0, int(limit) - int(usage.get(used, 0))))
    return int(min(room))


def available_cores(root: Path = Path("/")) -> int:
    cores = [len(os.sched_getaffinity(0))]
    for folder in _cgroups("cpu", root):
        quota, period = _read(folder / "cpu.max").split() or (
            _read(folder / "cpu.cfs_quota_us"),
            _read(folder / "cpu.cfs_period_us"),
        )
        if quota.isdigit():
            cores.append(max(1, int(quota) // int(period)))
    return min(cores)


def platform_name() -> str:
    libc, version = platform.libc_ver()
    return f"linux-{platform.machine()} {libc or 'unknown libc'} {version}".strip()


def describe_host() -> Host:
    """Holds no host or user name, because reports get published."""
    return Host(
        platform=platform_name(),
        kernel=platform.release(),
        cpu=cpu_model(),
        cores=available_cores(),
        memory_bytes=_meminfo("MemTotal"),
    )
