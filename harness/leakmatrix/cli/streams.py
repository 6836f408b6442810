"""Standard streams that may be closed, as by `| head -1`, without ending the work."""

import errno
import io
import os
import sys
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

STDOUT, STDERR = 1, 2
# A closed pipe, socket or terminal.
READER_IS_GONE = (errno.EPIPE, errno.ECONNRESET, errno.EIO)


class _Output(io.FileIO):
    has_failed = False

    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            # Results that a full disk loses are an error, once. Lost progress is not.
            if self.fileno() == STDOUT and error.errno not in READER_IS_GONE and not self.has_failed:
                self.has_failed = True
                raise
            return memoryview(data).nbytes


def _reopened(descriptor: int, old: TextIO | None) -> TextIO:
    buffer = io.BufferedWriter(_Output(descriptor, "w", closefd=False))
    return io.TextIOWrapper(buffer, old.encoding if old else None, "backslashreplace", line_buffering=True)


def tolerate_closed_streams() -> None:
    # Or the next file to be opened would take a closed stream's number.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= STDERR:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout, sys.stderr = _reopened(STDOUT, sys.stdout), _reopened(STDERR, sys.stderr)
