"""The supervisor's view of the case's card: whose memory the driver shows, and how much."""

import os
from typing import Any, List

from . import proctree
from .nvml import Nvml
from .sample import Sample


class DriverMemory:
    """Made before the case starts, so that it knows which processes are someone else's."""

    def __init__(self, uuid: str) -> None:
        self._nvml = Nvml()
        self._card = self._nvml.card(uuid)
        self._strangers = set(self._nvml.processes(self._card) or ())
        self.has_seen_child = False

    def look_for_children(self, children: List[int]) -> None:
        """Called between samples too, since a child can come and go within one step."""
        if children and not self.has_seen_child:
            newcomers = set(self._nvml.processes(self._card) or ()) - self._strangers
            # In a container the driver may give the host's process ids, which match none of ours.
            are_foreign = any(not os.path.exists(f"/proc/{pid}") for pid in newcomers)
            self.has_seen_child = any(
                pid in newcomers or (are_foreign and proctree.has_loaded(pid, b"libcuda.so"))
                for pid in children
            )

    def read(self, sample: "Sample[Any]", tree: List[int], case_has_context: bool) -> None:
        memory, listed = self._nvml.memory(self._card), self._nvml.processes(self._card)
        ours = [listed[pid] for pid in tree if pid in listed] if listed else []
        others = None
        # A driver that lists our processes without their memory also hides those outside the container.
        if listed is not None and None not in ours:
            surely_ours = len(ours) or int(case_has_context)
            others = max(len(self._strangers & set(listed)), len(listed) - surely_ours)
        sample.gpu_process_bytes = sum(filter(None, ours)) if ours and None not in ours else None
        sample.gpu_device_bytes = memory.used if memory else None
        sample.gpu_other_processes = others
