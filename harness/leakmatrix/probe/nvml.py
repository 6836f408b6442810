"""What NVIDIA's driver says about a card. NVML needs no CUDA context, so asking changes nothing."""

import ctypes
import json
import sys
from typing import Any, Dict, List, Optional

SUCCESS, INSUFFICIENT_SIZE = 0, 7
NOT_AVAILABLE = 2**64 - 1
TEXT_SIZE = 96


class NvmlError(Exception):
    pass


class CardMemory(ctypes.Structure):
    _fields_ = (("total", ctypes.c_ulonglong), ("free", ctypes.c_ulonglong), ("used", ctypes.c_ulonglong))


class OldProcess(ctypes.Structure):
    _fields_ = (("pid", ctypes.c_uint), ("used", ctypes.c_ulonglong))


class Process(ctypes.Structure):
    _fields_ = (
        ("pid", ctypes.c_uint),
        ("used", ctypes.c_ulonglong),
        ("gpu_instance", ctypes.c_uint),
        ("compute_instance", ctypes.c_uint),
    )


# Newest first. A driver has those of its own day.
PROCESS_LISTS = (
    ("nvmlDeviceGetComputeRunningProcesses_v3", Process),
    ("nvmlDeviceGetComputeRunningProcesses_v2", Process),
    ("nvmlDeviceGetComputeRunningProcesses", OldProcess),
)


class Nvml:
    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL("libnvidia-ml.so.1")
        except OSError as error:
            raise NvmlError("no NVIDIA driver is installed") from error
        self._library.nvmlErrorString.restype = ctypes.c_char_p
        self._call("nvmlInit_v2")

    def _call(self, name: str, *arguments: Any) -> None:
        status = getattr(self._library, name)(*arguments)
        if status != SUCCESS:
            raise NvmlError("NVIDIA's driver answers: " + self._library.nvmlErrorString(status).decode())

    def _text(self, name: str, *arguments: Any) -> str:
        text = ctypes.create_string_buffer(TEXT_SIZE)
        self._call(name, *arguments, text, TEXT_SIZE)
        return text.value.decode(errors="replace")

    def _two_numbers(self, name: str, card: ctypes.c_void_p) -> List[int]:
        first, second = ctypes.c_int(), ctypes.c_int()
        self._call(name, card, ctypes.byref(first), ctypes.byref(second))
        return [first.value, second.value]

    def card(self, uuid: str) -> ctypes.c_void_p:
        card = ctypes.c_void_p()
        self._call("nvmlDeviceGetHandleByUUID", uuid.encode(), ctypes.byref(card))
        return card

    def memory(self, card: ctypes.c_void_p) -> Optional[CardMemory]:
        memory = CardMemory()
        return None if self._library.nvmlDeviceGetMemoryInfo(card, ctypes.byref(memory)) else memory

    def processes(self, card: ctypes.c_void_p) -> Optional[Dict[int, Optional[int]]]:
        """Bytes by process id, as far as the driver tells them. None where it lists nothing, as on WSL2."""
        for name, entry in PROCESS_LISTS:
            status, room = INSUFFICIENT_SIZE, 32
            while status == INSUFFICIENT_SIZE and room < 2**16 and hasattr(self._library, name):
                room *= 2
                # Some drivers write longer entries than the function's version says; leave room for that.
                count, entries = ctypes.c_uint(room), (entry * (2 * room))()
                status = getattr(self._library, name)(card, ctypes.byref(count), entries)
            if status == SUCCESS:
                listed = entries[: count.value]
                return {one.pid: None if one.used in (0, NOT_AVAILABLE) else one.used for one in listed}
        return None

    def _is_split(self, card: ctypes.c_void_p) -> bool:
        try:
            return bool(self._two_numbers("nvmlDeviceGetMigMode", card)[0])
        except (NvmlError, AttributeError):
            return False

    def describe_cards(self) -> List[Dict[str, Any]]:
        count = ctypes.c_uint()
        self._call("nvmlDeviceGetCount_v2", ctypes.byref(count))
        cards = []
        for index in range(count.value):
            card = ctypes.c_void_p()
            # A batch system can close the cards of other jobs to us.
            if self._library.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(card)) == SUCCESS:
                cards.append(self._describe(index, card))
        return cards

    def _describe(self, index: int, card: ctypes.c_void_p) -> Dict[str, Any]:
        memory = self.memory(card)
        return {
            "index": index,
            "uuid": self._text("nvmlDeviceGetUUID", card),
            "name": self._text("nvmlDeviceGetName", card),
            "capability": self._two_numbers("nvmlDeviceGetCudaComputeCapability", card),
            "driver": self._text("nvmlSystemGetDriverVersion"),
            "memory_bytes": memory.total if memory else None,
            "used_bytes": memory.used if memory else None,
            "processes": len(self.processes(card) or ()),
            "is_split": self._is_split(card),
        }


def main() -> None:
    try:
        sys.stdout.write(json.dumps(Nvml().describe_cards()) + "\n")
    except NvmlError as error:
        sys.exit(str(error))
