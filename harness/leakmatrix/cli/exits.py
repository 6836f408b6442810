"""Exit statuses, and the one place where errors become messages."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from enum import IntEnum

import click

from leakmatrix.cli.terminal import say
from leakmatrix.errors import Interrupted, LeakmatrixError, only_our_errors


class Exit(IntEnum):
    MEASURED = 0
    GATE_HIT = 1
    BAD_INPUT = 2
    NOT_MEASURED = 3
    INTERRUPTED = 130


def call_command(command: Callable[[], int | None]) -> Exit:
    try:
        with only_our_errors():
            return Exit(command() or Exit.MEASURED)
    except click.exceptions.Exit as ending:
        return Exit(ending.exit_code)
    except (Interrupted, click.Abort):
        return Exit.INTERRUPTED
    except click.ClickException as error:
        error.show()
    except LeakmatrixError as error:
        say(f"Error: {error}", "red")
    return Exit.BAD_INPUT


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
