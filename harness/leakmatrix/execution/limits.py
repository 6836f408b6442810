"""How much memory each trial may take, and how many may run at once without endangering the machine."""

from msgspec import Struct

from leakmatrix.spec import SMALLEST_MEMORY_LIMIT, Spec
from leakmatrix.units import GIB, format_limit

DEFAULT_MEMORY_LIMIT = 4 * GIB
# CUDA's libraries alone can take several gigabytes of host memory.
DEFAULT_MEMORY_LIMIT_WITH_GPU = 8 * GIB
USABLE_SHARE = 0.8


class Limits(Struct, frozen=True):
    memory: int
    timeout: float
    jobs: int


def default_memory_limit(spec: Spec) -> int:
    return DEFAULT_MEMORY_LIMIT_WITH_GPU if spec.uses_gpu else DEFAULT_MEMORY_LIMIT


def choose_limits(spec: Spec, *, available: int, cores: int) -> tuple[Limits, list[str]]:
    """Even if every trial reaches its limit at once, they fit. Also returns what had to be lowered."""
    memory, jobs = spec.memory_bytes, spec.jobs
    usable = max(int(available * USABLE_SHARE), SMALLEST_MEMORY_LIMIT)
    because = f"because {format_limit(available)} of memory is available"
    notices = []
    if memory is None:
        memory = max(min(default_memory_limit(spec), usable // (jobs or 1)), SMALLEST_MEMORY_LIMIT)
    elif memory > usable:
        memory = usable
        notices.append(f"The memory limit is lowered to {format_limit(memory)}, {because}.")
    fitting = usable // memory
    if jobs and jobs > fitting:
        notices.append(f"--jobs is lowered to {fitting}, {because}.")
    return Limits(memory, spec.timeout, min(jobs or cores, fitting)), notices
