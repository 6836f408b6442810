"""Tells our containers from others', and those of a run in progress from orphans."""

import contextlib
import os
import time
from pathlib import Path
from typing import Any

from docker.errors import APIError
from msgspec import Struct

from leakmatrix.execution.docker.engine import connect
from leakmatrix.probe.proctree import start_ticks
from leakmatrix.store.files import content_hash, from_json, to_json

LABEL = "leakmatrix.owner"
# For copying files in, and for clocks that disagree.
SLACK_SECONDS = 900


class Owner(Struct):
    # Images pass their labels on, so a label counts only on the container that it names.
    container: str
    machine: str
    pid: int
    start_ticks: int | None
    expires: float

    def is_gone(self) -> bool:
        if self.machine == _this_machine():
            return start_ticks(self.pid) != self.start_ticks
        return time.time() > self.expires


def _this_machine() -> str:
    """The same wherever our process ids can be looked up. Another user's may be hidden."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return content_hash(boot, os.readlink("/proc/self/ns/pid"), str(os.getuid()))


def labels_for(container: str, seconds: float) -> dict[str, str]:
    owner = Owner(
        container=container,
        machine=_this_machine(),
        pid=os.getpid(),
        start_ticks=start_ticks(os.getpid()),
        expires=time.time() + seconds + SLACK_SECONDS,
    )
    return {LABEL: to_json(owner)}


def _is_orphan(container: dict[str, Any]) -> bool:
    try:
        owner = from_json(Owner, container["Labels"][LABEL])
    except ValueError:
        return False
    return f"/{owner.container}" in container["Names"] and owner.is_gone()


def remove_orphans() -> int:
    removed = 0
    with connect() as api:
        for container in filter(_is_orphan, api.containers(all=True, filters={"label": LABEL})):
            with contextlib.suppress(APIError):
                api.remove_container(container["Id"], force=True, v=True)
                removed += 1
    return removed
