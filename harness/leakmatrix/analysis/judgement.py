"""What the analysis says of a curve."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

Verdict = Literal["leak", "trickle", "bounded", "flat", "inconclusive"]
Kind = Literal["python", "native", "gpu", "fragmentation", "garbage", "children", "threads", "fds"]
Source = Literal[
    "live_bytes",
    "anonymous_memory",
    "resident_memory",
    "heap_size",
    "gpu_allocator",
    "gpu_process",
    "gpu_device",
    "gpu_memory",
]

PRECEDENCE: list[Verdict] = ["flat", "trickle", "bounded", "inconclusive", "leak"]
COUNTED: dict[Kind, str] = {"threads": "Threads", "fds": "Open descriptors"}
SOURCE_NAMES: dict[Source, str] = {
    "live_bytes": "Live memory",
    "anonymous_memory": "The process tree's anonymous memory",
    "resident_memory": "Resident memory",
    "heap_size": "The heap, with its holes,",
    "gpu_allocator": "GPU memory in the framework's allocator",
    "gpu_process": "GPU memory by the driver, per process,",
    "gpu_device": "GPU memory by the driver, device-wide,",
    "gpu_memory": "GPU memory",
}


@dataclass(frozen=True)
class Plateau:
    """Where memory settled, or had got to: in all, above the loop's start, and above its first step."""

    level: float
    gained: float
    filled: float


@dataclass(frozen=True)
class Exhaustion:
    """When a leak has taken `memory`, counted from the loop's start."""

    memory: int
    steps: float
    seconds: float | None


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str
    steps: float
    rate: float | None = None
    interval: tuple[float, float] | None = None
    source: Source | None = None
    kinds: list[Kind] = field(default_factory=list)
    # Steady beyond anything that allocator caches could fake. Unlike the verdict, it ignores CPU time.
    surely_grows: bool = False
    count_rates: dict[Kind, float] = field(default_factory=dict)
    smallest_rate: float | None = None
    plateau: Plateau | None = None
    exhaustion: Exhaustion | None = None

    @property
    def grows_in_bytes(self) -> bool:
        """Not only in threads or descriptors."""
        is_growing = self.verdict in ("leak", "trickle") and self.rate is not None
        return is_growing and (not self.count_rates or len(self.kinds) > len(self.count_rates))

    def undecided(self, reason: str) -> Self:
        return replace(
            self,
            verdict="inconclusive",
            reason=reason,
            kinds=[],
            surely_grows=False,
            plateau=None,
            exhaustion=None,
        )

    def adding(self, sentence: str) -> Self:
        return replace(self, reason=f"{self.reason} {sentence}")
