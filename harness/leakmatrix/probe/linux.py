"""Process settings that only prctl and /proc offer."""

import contextlib
import ctypes
import signal

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
PR_SET_THP_DISABLE = 41


def _prctl(option: int, value: int) -> bool:
    arguments = [ctypes.c_ulong(number) for number in (value, 0, 0, 0)]
    return bool(ctypes.CDLL(None).prctl(option, *arguments) == 0)


def adopt_orphans() -> None:
    """Keep daemonised grandchildren in this process's tree, where they are counted and killed."""
    _prctl(PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def disable_huge_pages() -> bool:
    """With huge pages, one touched byte can add 2 MiB of resident memory."""
    return _prctl(PR_SET_THP_DISABLE, 1)


def volunteer_for_oom_kill() -> None:
    """If the whole machine runs short, the kernel should take the case and not someone's job."""
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")
