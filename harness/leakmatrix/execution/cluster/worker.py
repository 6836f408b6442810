"""The functions that run inside a Dask worker. Whatever could take memory or hang is the agent's."""

import socket
import threading
from pathlib import Path
from typing import Any

from distributed import get_worker
from distributed.core import Status

from leakmatrix.cases.script import builtin_cases
from leakmatrix.environments.cache import Cache
from leakmatrix.environments.host import available_memory, describe_host
from leakmatrix.environments.index_settings import IndexSettings
from leakmatrix.environments.prepare import is_built
from leakmatrix.environments.targets import PackageTarget, PythonTarget
from leakmatrix.environments.tools import Tools
from leakmatrix.errors import Interrupted, SetupError
from leakmatrix.execution.cluster.agent import cache_for
from leakmatrix.execution.cluster.agent_pool import PROGRESS, REPLY, Agent
from leakmatrix.execution.cluster.messages import Failure, Progress, Reply, Task
from leakmatrix.store.files import content_hash, from_json, to_json

MEMORY, GPU = "MEMORY", "GPU"
# The keys of tasks that were asked to end, and to send what they have.
_stopped: set[str] = set()


def fingerprint() -> str:
    """Two checkouts can differ under one version number."""
    package = Path(__file__).resolve().parents[2]
    modules = sorted(set(package.rglob("*.py")) - set(builtin_cases().values()))
    return content_hash(*(path.read_text(encoding="utf-8") for path in [*modules, *builtin_cases().values()]))


def describe() -> dict[str, Any]:
    return {
        "fingerprint": fingerprint(),
        "host": socket.gethostname(),
        "cache": str(Cache().root),
        "machine": repr(describe_host()),
        "available": available_memory(),
    }


async def declare_memory(size: int, dask_worker: Any) -> None:
    if MEMORY not in dask_worker.state.total_resources:
        await dask_worker.set_resources(**{MEMORY: size})


def has_environment(text: str) -> bool:
    """Whether the task needs no building here. Its adjustments must be those for its case."""
    task = from_json(Task, text)
    tools = Tools(cache_for(task), IndexSettings.load(), threading.Event())
    return isinstance(task.target, PackageTarget | PythonTarget) and is_built(
        task.target, task.adjustments, tools
    )


def stop_task(key: str) -> None:
    _stopped.add(key)


def run_task(task: str, workspace: bytes, topic: str) -> tuple[str, str]:
    """The worker's address, and the agent's reply."""
    worker: Any = get_worker()
    key = worker.get_current_task()

    def tell(progress: str) -> None:
        worker.log_event(topic, {"key": key, "worker": worker.address, "progress": progress})

    def is_unwanted() -> bool:
        # Dask cannot interrupt a task. It only marks one whose run has let go of it, or has died.
        state = worker.state.tasks.get(key)
        is_closing = worker.status in (Status.closing, Status.closed, Status.failed)
        return key in _stopped or is_closing or state is None or state.state == "cancelled"

    tell(to_json(Progress("started")))
    agent, reply = Agent.acquire(), None
    try:
        for line in agent.lines(task, workspace, is_unwanted):
            if line.startswith(PROGRESS):
                tell(line)
            elif line.startswith(REPLY):
                reply = from_json(Reply, line)
    finally:
        was_asked_to_stop = key in _stopped
        _stopped.discard(key)
        if reply and not reply.was_stopped:
            agent.release()
        else:
            complaint = agent.close()
    if reply is None:
        failure = Failure.of(SetupError(f"leakmatrix's own process failed: {complaint}"))
        reply = Reply([failure for _ in from_json(Task, task).cases])
    # A queue that takes a machine back signals all its processes, and ours answers before it dies.
    if reply.was_stopped and not was_asked_to_stop:
        raise Interrupted("Its process was told to stop")
    return worker.address, to_json(reply)
