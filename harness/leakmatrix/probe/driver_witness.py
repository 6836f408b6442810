"""The supervisor's view of the case's card: whose memory the driver shows, and how much."""

from typing import Dict, List, Optional

from . import proctree
from .nvml import Nvml


class DriverWitness:
    """Made before the case starts, so that it knows which processes are someone else's."""

    def __init__(self, uuid: str) -> None:
        self._nvml = Nvml()
        self._card = self._nvml.card(uuid)
        self._strangers = set(self._nvml.processes(self._card) or ())
        self.has_seen_case = False

    def look_for_case(self, tree: List[int]) -> None:
        """Called between samples too, since a child can come and go within one step."""
        if not self.has_seen_case:
            newcomers = set(self._nvml.processes(self._card) or ()) - self._strangers
            # In a container the driver may give the host's process ids, which match none of ours.
            self.has_seen_case = bool(newcomers) and any(
                pid in newcomers or proctree.has_loaded(pid, b"libcuda.so") for pid in tree
            )

    def read(self, tree: List[int]) -> Dict[str, Optional[int]]:
        self.look_for_case(tree)
        memory, listed = self._nvml.memory(self._card), self._nvml.processes(self._card)
        ours = [listed[pid] for pid in tree if pid in listed] if listed else []
        others = None
        # A driver that lists our processes without their memory also hides those outside the container.
        if listed is not None and None not in ours:
            could_be_ours = len(ours) or sum(proctree.has_loaded(pid, b"libcuda.so") for pid in tree)
            others = max(len(self._strangers & set(listed)), len(listed) - could_be_ours)
        return {
            "gpu_process_bytes": sum(filter(None, ours)) if ours and None not in ours else None,
            "gpu_device_bytes": memory.used if memory else None,
            "gpu_other_processes": others,
        }
