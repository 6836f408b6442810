"""The supervisor's end of the recorders' channels."""

import _socket
import contextlib
import json
import os
import struct
from typing import Any, Dict, List, Optional

from . import proctree


class Connection:
    def __init__(self, fd: int) -> None:
        self._socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, fd)
        self._unread = b""
        self.pid: int = struct.unpack(
            "3i", self._socket.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
        )[0]

    def receive(self) -> Optional[List[Dict[str, Any]]]:
        """None once the other end has closed."""
        try:
            chunk = self._socket.recv(65536)
        except ConnectionError:
            return None
        *lines, self._unread = (self._unread + chunk).split(b"\n")
        return [json.loads(line.decode("ascii")) for line in lines] if chunk else None

    def answer(self, value: object) -> None:
        with contextlib.suppress(OSError):
            self._socket.sendall(json.dumps(value).encode("ascii") + b"\n")

    def close(self) -> None:
        self._socket.close()


class Listener:
    """Its address is no file, so it is found from any folder, and leaves nothing behind."""

    def __init__(self) -> None:
        self.address = "leakmatrix-" + os.urandom(8).hex()
        self._socket: Any = _socket.socket(_socket.AF_UNIX)
        self._socket.bind("\0" + self.address)
        self._socket.listen(128)
        self.fd: int = self._socket.fileno()
        self.connections: Dict[int, Connection] = {}

    def accept(self) -> None:
        """Anyone on the machine can call, but only the case's processes are answered."""
        fd = self._socket._accept()[0]
        connection = Connection(fd)
        if connection.pid in proctree.descendants(os.getpid()):
            self.connections[fd] = connection
        else:
            connection.close()
