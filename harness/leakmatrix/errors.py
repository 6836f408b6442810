"""Failures to show the user. Each message names the cause and a next step."""

import contextlib
import errno
import sys
from collections.abc import Iterator

FULL_DISK = (errno.ENOSPC, errno.EDQUOT)
FULL_DISK_ADVICE = "Free some space (`leakmatrix clean` empties the cache) and run again."


class LeakmatrixError(Exception):
    """Anything that leakmatrix could not do."""


class InputError(LeakmatrixError):
    """What was asked for cannot be done."""


class SetupError(LeakmatrixError):
    """An environment could not be made."""


class DiskFullError(SetupError):
    """The cache's disk is full."""


class NetworkError(SetupError):
    """A package index could not be reached."""


class ClusterError(NetworkError):
    """The cluster was lost, or has no worker for a cell. That says nothing about the cell's target."""


class Interrupted(LeakmatrixError):
    """The user asked to stop."""


def describe_os_error(error: OSError) -> str:
    place = f" at {error.filename}" if error.filename else ""
    if error.errno in FULL_DISK:
        return f"The disk is full{place}. {FULL_DISK_ADVICE}"
    return (
        f"{error.strerror or error}{place}. Check that path and its permissions; "
        "--out moves the run's folder, and XDG_CACHE_HOME moves the cache."
    )


def as_setup_error(error: LeakmatrixError | OSError) -> LeakmatrixError:
    if isinstance(error, LeakmatrixError):
        return error
    return (DiskFullError if error.errno in FULL_DISK else SetupError)(describe_os_error(error))


@contextlib.contextmanager
def only_our_errors() -> Iterator[None]:
    """Round all that a user's call does."""
    if sys.platform != "linux":
        raise InputError(
            "leakmatrix measures memory through Linux's /proc. Run it in WSL2 or on a Linux host."
        )
    try:
        yield
    except OSError as error:
        raise as_setup_error(error) from error
