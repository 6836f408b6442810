"""How much memory each trial may take, and how many may run at once without endangering the machine."""

from dataclasses import dataclass

from leakmatrix.errors import InputError
from leakmatrix.units import GIB, MIB, format_limit

DEFAULT_MEMORY_LIMIT = 4 * GIB
# CUDA's libraries alone can take several gigabytes of host memory.
DEFAULT_MEMORY_LIMIT_WITH_GPU = 8 * GIB
SMALLEST_MEMORY_LIMIT = 16 * MIB
DEFAULT_TIMEOUT = 600.0
USABLE_SHARE = 0.8


@dataclass(frozen=True)
class Limits:
    memory: int
    timeout: float
    jobs: int


def refuse_unusable_limits(memory: int | None, timeout: float) -> None:
    if memory is not None and memory < SMALLEST_MEMORY_LIMIT:
        raise InputError(
            f"--memory-limit {format_limit(memory)} is too small for Python. Try 300MiB or 4GiB."
        )
    if not 0 < timeout < float("inf"):
        raise InputError(f"--timeout {timeout:g} is not a usable time. Give a number of seconds above 0.")


def default_memory_limit(*, gpu: bool) -> int:
    return DEFAULT_MEMORY_LIMIT_WITH_GPU if gpu else DEFAULT_MEMORY_LIMIT


def choose_limits(
    memory: int | None, timeout: float, jobs: int | None, *, available: int, cores: int, gpu: bool = False
) -> tuple[Limits, list[str]]:
    """Even if every trial reaches its limit at once, they fit. Also returns what had to be lowered."""
    usable = max(int(available * USABLE_SHARE), SMALLEST_MEMORY_LIMIT)
    because = f"because {format_limit(available)} of memory is available"
    notices = []
    if memory is None:
        memory = max(min(default_memory_limit(gpu=gpu), usable // (jobs or 1)), SMALLEST_MEMORY_LIMIT)
    elif memory > usable:
        memory = usable
        notices.append(f"The memory limit is lowered to {format_limit(memory)}, {because}.")
    fitting = usable // memory
    if jobs and jobs > fitting:
        notices.append(f"--jobs is lowered to {fitting}, {because}.")
    return Limits(memory, timeout, min(jobs or cores, fitting)), notices
