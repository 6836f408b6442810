"""Exit statuses, and the one place where errors become messages."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from enum import IntEnum

from leakmatrix.cli.terminal import say
from leakmatrix.errors import InputError, Interrupted, LeakmatrixError, describe_os_error


class Exit(IntEnum):
    MEASURED = 0
    GATE_HIT = 1
    BAD_INPUT = 2
    NOT_MEASURED = 3
    INTERRUPTED = 130


@contextlib.contextmanager
def errors_as_messages() -> Iterator[None]:
    try:
        if sys.platform != "linux":
            raise InputError(
                "leakmatrix measures memory through Linux's /proc. Run it in WSL2 or on a Linux host."
            )
        yield
    except Interrupted:
        sys.exit(Exit.INTERRUPTED)
    except (LeakmatrixError, OSError) as error:
        say(f"Error: {describe_os_error(error) if isinstance(error, OSError) else error}", "red")
        sys.exit(Exit.BAD_INPUT)


@contextlib.contextmanager
def signals_as_stop() -> Iterator[threading.Event]:
    """Ctrl-C sets the event instead of raising, so that the workers can end their processes."""
    stop = threading.Event()
    # A signal that is already ignored, as under nohup, stays ignored.
    numbers = [signal.SIGINT, signal.SIGTERM] + [signal.SIGHUP] * (
        signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    )
    previous = {number: signal.signal(number, lambda *_: stop.set()) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
