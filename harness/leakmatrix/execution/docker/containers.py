"""One confined container: made, filled, talked to and removed."""

import contextlib
import secrets
import struct
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import docker
from docker.types import DeviceRequest, LogConfig, Mount
from msgspec import Struct

from leakmatrix.errors import Interrupted
from leakmatrix.execution.docker.engine import ANSWER_SECONDS, FAILURES, EngineError
from leakmatrix.execution.docker.ownership import labels_for
from leakmatrix.execution.runner import STOP_CHECK_SECONDS
from leakmatrix.units import GIB

STDOUT, STDERR = 1, 2
FRAME_HEADER = struct.Struct(">BxxxL")


class ContainerSpec(Struct, frozen=True):
    image: str
    command: Sequence[str]
    seconds: float = 300
    memory_limit: int = 4 * GIB
    variables: Mapping[str, str] = {}
    folder: str | None = None
    network: bool = False
    volume: Mount | None = None
    gpus: DeviceRequest | None = None


def request_gpus(uuid: str, *, by_cdi: bool) -> DeviceRequest:
    """`uuid` may be `all`. Podman accepts the plain form too, but attaches nothing."""
    if by_cdi:
        return DeviceRequest(driver="cdi", device_ids=[f"nvidia.com/gpu={uuid}"])
    # On a base that is not NVIDIA's own, `utility` is what brings NVML in.
    capabilities = [["gpu", "compute", "utility"]]
    if uuid == "all":
        return DeviceRequest(count=-1, capabilities=capabilities)
    return DeviceRequest(device_ids=[uuid], capabilities=capabilities)


@contextlib.contextmanager
def created(api: docker.APIClient, spec: ContainerSpec, archives: Iterable[Any] = ()) -> Iterator[str]:
    """The container's name. Each archive, as bytes or chunks of them, is unpacked at its root."""
    name = f"leakmatrix-{secrets.token_hex(6)}"
    confinement = api.create_host_config(
        init=True,
        cap_drop=["ALL"],
        security_opt=["no-new-privileges"],
        network_mode="default" if spec.network else "none",
        mem_limit=spec.memory_limit,
        # Otherwise it may use as much swap again.
        memswap_limit=spec.memory_limit,
        # Shared memory counts against the limit, so it needs no smaller one of its own.
        shm_size=spec.memory_limit,
        # Output is read as it comes. A log would only fill the engine's disk.
        log_config=LogConfig(type="none"),
        mounts=[spec.volume] if spec.volume else None,
        device_requests=[spec.gpus] if spec.gpus else None,
    )
    try:
        api.create_container(
            spec.image,
            entrypoint=spec.command[0],
            command=list(spec.command[1:]),
            name=name,
            labels=labels_for(name, spec.seconds),
            environment=dict(spec.variables),
            working_dir=spec.folder,
            # Stdin then closes when we go away, however that happens, which stops the supervisor.
            stdin_open=True,
            healthcheck={"test": ["NONE"]},
            # The client's proxy settings can hold passwords.
            use_config_proxy=spec.network,
            host_config=confinement,
        )
        for archive in archives:
            api.put_archive(name, "/", archive)
        yield name
    finally:
        # If the engine is gone, the label lets `clean` find the container later.
        with contextlib.suppress(*FAILURES):
            api.remove_container(name, force=True, v=True)


class Attachment:
    """Starts a container, and holds its standard streams."""

    def __init__(self, api: docker.APIClient, name: str) -> None:
        self._stream: Any = api.attach_socket(name, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
        # A file around a socket, a TLS socket or an SSH channel, according to the engine's address.
        self._socket = getattr(self._stream, "_sock", self._stream)
        self._unread = b""
        api.start(name)

    def send(self, data: bytes) -> None:
        self._socket.settimeout(ANSWER_SECONDS)
        # A process that has already ended is found out by reading.
        with contextlib.suppress(OSError):
            self._socket.sendall(data)

    def receive(self) -> list[tuple[int, bytes]] | None:
        """What arrives within a moment, by stream. None once the output has ended."""
        self._socket.settimeout(STOP_CHECK_SECONDS)
        try:
            chunk = self._socket.recv(65536)
        except TimeoutError:
            return []
        except ConnectionResetError:
            return None
        self._unread += chunk
        frames = []
        while len(self._unread) >= FRAME_HEADER.size:
            stream, size = FRAME_HEADER.unpack_from(self._unread)
            if len(self._unread) < (end := FRAME_HEADER.size + size):
                break
            frames.append((stream, self._unread[FRAME_HEADER.size : end]))
            self._unread = self._unread[end:]
        return frames if chunk else None

    def close(self) -> None:
        self._stream.close()
        self._socket.close()


class Outcome(Struct, frozen=True):
    status: int
    output: str
    errors: str

    @property
    def complaint(self) -> str:
        lines = self.errors.strip().splitlines() or [f"it ended with status {self.status}"]
        return lines[-1][:300].rstrip(".")


def run_to_end(api: docker.APIClient, name: str, seconds: float, stop: threading.Event) -> Outcome:
    deadline = time.monotonic() + seconds
    streams = {STDOUT: b"", STDERR: b""}
    with contextlib.closing(Attachment(api, name)) as attachment:
        for frames in iter(attachment.receive, None):
            if stop.is_set():
                raise Interrupted
            if time.monotonic() > deadline:
                raise EngineError(f"A check in a container gave no answer in {seconds:g} s. Try again.")
            for stream, data in frames:
                streams[stream] += data
    status = api.wait(name, timeout=ANSWER_SECONDS)["StatusCode"]
    return Outcome(status, *(data.decode(errors="replace") for data in streams.values()))


def run_once(api: docker.APIClient, spec: ContainerSpec, stop: threading.Event, *archives: bytes) -> Outcome:
    with created(api, spec, archives) as name:
        return run_to_end(api, name, spec.seconds, stop)
