"""The functions that run inside a Dask worker. Whatever could take memory or hang is the agent's."""

import json
import socket
import threading
from pathlib import Path
from typing import Any

from distributed import get_worker
from distributed.core import Status

from leakmatrix.cases.script import builtin_cases
from leakmatrix.cluster.agent import cache_for
from leakmatrix.cluster.agent_pool import REPLY, Agent
from leakmatrix.cluster.messages import Order
from leakmatrix.environments.cache import Cache
from leakmatrix.environments.prepare import is_built
from leakmatrix.environments.tools import Tools
from leakmatrix.files import content_hash
from leakmatrix.host import available_memory, describe_host
from leakmatrix.targets.index_settings import IndexSettings
from leakmatrix.targets.spec import PackageTarget, PythonTarget

MEMORY, GPU = "MEMORY", "GPU"
# The keys of tasks that were asked to end, and to send what they have.
_stopped: set[str] = set()


def fingerprint() -> str:
    """Two checkouts can differ under one version number."""
    package = Path(__file__).resolve().parents[1]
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
    """Whether the order needs no building here. Its adjustments must be those for its case."""
    order = Order.model_validate_json(text)
    cache = cache_for(order)
    if order.trials and order.trials.locked:
        return cache.find("environments", order.trials.locked.key) is not None
    if not isinstance(order.target, PackageTarget | PythonTarget):
        return False
    return is_built(order.target, order.adjustments, Tools(cache, IndexSettings.load(), threading.Event()))


def stop_task(key: str) -> None:
    _stopped.add(key)


def carry_out(order: str, luggage: bytes, topic: str) -> tuple[str, str | None, str]:
    """The worker's address, the agent's reply if it gave one, and its complaints."""
    worker: Any = get_worker()
    key = worker.get_current_task()

    def tell(progress: str | None) -> None:
        worker.log_event(topic, {"key": key, "worker": worker.address, "progress": progress})

    def is_unwanted() -> bool:
        # Dask cannot interrupt a task. It only marks one whose run has let go of it, or has died.
        task = worker.state.tasks.get(key)
        is_closing = worker.status in (Status.closing, Status.closed, Status.failed)
        return key in _stopped or is_closing or task is None or task.state == "cancelled"

    tell(None)
    agent, reply, complaint = Agent.hire(), None, ""
    try:
        for line in agent.lines(order, luggage, is_unwanted):
            if line.startswith(REPLY):
                reply = line
            elif line.startswith('{"kind"'):
                tell(line)
    finally:
        _stopped.discard(key)
        if reply and not json.loads(reply)["was_stopped"]:
            agent.rest()
        else:
            complaint = agent.dismiss()
    return worker.address, reply, complaint
