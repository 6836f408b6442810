"""Failures to show the user. Each message names the cause and a next step."""

import errno

FULL_DISK_ADVICE = "Free some space (`leakmatrix clean` empties the cache) and run again."


class LeakmatrixError(Exception):
    pass


class InputError(LeakmatrixError):
    """What was asked for cannot be done."""


class SetupError(LeakmatrixError):
    """An environment could not be made."""


class NetworkError(SetupError):
    """A package index could not be reached."""


class ClusterError(NetworkError):
    """The cluster was lost, or has no worker for a cell. That says nothing about the cell's target."""


class Interrupted(LeakmatrixError):
    """The user asked to stop."""


def describe_os_error(error: OSError) -> str:
    place = f" at {error.filename}" if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"The disk is full{place}. {FULL_DISK_ADVICE}"
    return (
        f"{error.strerror or error}{place}. Check that path and its permissions; "
        "--out moves the run's folder, and XDG_CACHE_HOME moves the cache."
    )
