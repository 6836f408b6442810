"""Hands one order to Dask, naming the workers that suit it, and waits for the reply.

Dask's loose restrictions would say what is preferred, but let a task go to a worker without its resources.
"""

import contextlib
import itertools
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from typing import Any

from distributed import KilledWorker

from leakmatrix.cluster import worker as on_worker
from leakmatrix.cluster.messages import Failure, Order, Progress, Reply
from leakmatrix.cluster.roster import ANSWER_SECONDS, DEFAULT_WAIT_SECONDS, Member, Roster
from leakmatrix.cluster.worker import GPU, MEMORY
from leakmatrix.errors import ClusterError, Interrupted, SetupError
from leakmatrix.units import MIB, format_limit

CHECK_SECONDS = 0.1
# A task that has waited this long is offered to the workers that are free by then.
PATIENCE_SECONDS = 1.0
STOPPING_SECONDS = 20
MOST_STARTS = 4
# Heavier luggage is sent once, and not with each task.
HAND_LUGGAGE = MIB

Place = tuple[str, str]


@dataclass
class Knowledge:
    """About one environment: where it is, and where it cannot be had."""

    warm: set[Place] = field(default_factory=set)
    refusing: set[Place] = field(default_factory=set)


@dataclass
class _Task:
    order: Order
    hear: Callable[[Member, Progress], None]
    key: str = ""
    future: Any = None
    offered_to: frozenset[str] = frozenset()
    submitted: float = 0
    running_on: Member | None = None
    starts: int = 0
    finished: threading.Event = field(default_factory=threading.Event)


def _as_reply(text: str | None, complaint: str, order: Order) -> Reply:
    failure = Failure.of(SetupError(f"leakmatrix's own process failed: {complaint}"))
    return Reply.model_validate_json(text) if text else Reply(outcomes=dict.fromkeys(order.cases, failure))


class NobodyLeft(Exception):
    """Every worker that could take it has refused it."""


class Dispatcher:
    def __init__(
        self, roster: Roster, needs: Mapping[str, int], luggage: bytes, stop: threading.Event
    ) -> None:
        self._roster, self._needs, self._stop = roster, dict(needs), stop
        self._topic = f"leakmatrix-{uuid.uuid4().hex}"
        self._numbers = itertools.count(1)
        self._tasks: dict[str, _Task] = {}
        self._room, self._in_flight = threading.Condition(), 0
        self._last_had_a_worker: float | None = None
        self._started = time.monotonic()
        self._luggage = luggage
        if len(luggage) > HAND_LUGGAGE:
            self._luggage = roster.client.submit(bytes, luggage, key=f"{self._topic}-luggage")
        roster.client.subscribe_topic(self._topic, self._on_event)

    def able(self) -> list[Member]:
        return [member for member in self._roster.members.values() if member.slots(self._needs)]

    def call(
        self, order: Order, known: Knowledge, hear: Callable[[Member, Progress], None]
    ) -> tuple[Member, Reply]:
        task = _Task(order, hear)
        with self._turn():
            try:
                while True:
                    if task.finished.wait(CHECK_SECONDS if task.future else 0) and (
                        result := self._result(task)
                    ):
                        return result
                    self._roster.check_connection()
                    if self._stop.is_set():
                        return self._end(task)
                    self._tend(task, known)
            finally:
                self._withdraw(task)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """Tasks beyond the cluster's room wait here, so that workers which join later get their share."""
        with self._room:
            while self._in_flight >= sum(member.slots(self._needs) for member in self._able_or_give_up()):
                if self._stop.is_set():
                    raise Interrupted
                self._roster.check_connection()
                self._room.wait(5 * CHECK_SECONDS)
            self._in_flight += 1
        try:
            yield
        finally:
            with self._room:
                self._in_flight -= 1
                self._room.notify()

    def _able_or_give_up(self) -> list[Member]:
        if able := self.able():
            self._last_had_a_worker = time.monotonic()
            return able
        since, wait = self._last_had_a_worker, self._roster.wait
        patience = wait if wait is not None else DEFAULT_WAIT_SECONDS if since else 0
        if time.monotonic() - (since or self._started) < patience:
            return []
        members = self._roster.members.values()
        if not members:
            raise ClusterError(f"No worker came back in {patience:g} s. See --worker-wait.")
        if GPU in self._needs and not any(member.resources.get(GPU, 0) >= 1 for member in members):
            raise ClusterError("No worker has a GPU to give. Start them with `--resources GPU=N`.")
        most = max(
            int(m.resources[MEMORY]) for m in members if m.resources.get(GPU, 0) >= self._needs.get(GPU, 0)
        )
        raise ClusterError(
            f"No worker can give a cell {format_limit(self._needs[MEMORY])}: "
            f"the most is {format_limit(most)}. "
            "Lower --memory-limit, or start one with a larger `--resources MEMORY=BYTES`."
        )

    def _suitable(self, known: Knowledge) -> frozenset[str]:
        """The free ones that have the environment, or else the free ones, or else all that could."""
        able = self._able_or_give_up()
        willing = [member for member in able if member.place not in known.refusing]
        if able and not willing:
            raise NobodyLeft
        busy = Counter(task.running_on.address for task in list(self._tasks.values()) if task.running_on)
        free = [member for member in willing if busy[member.address] < member.slots(self._needs)]
        return frozenset(m.address for m in [m for m in free if m.place in known.warm] or free or willing)

    def _tend(self, task: _Task, known: Knowledge) -> None:
        if task.running_on and task.running_on.address not in self._roster.members:
            # Dask runs it again, if it may use another worker.
            task.running_on, task.submitted = None, time.monotonic()
        if task.running_on or (task.future and time.monotonic() - task.submitted < PATIENCE_SECONDS):
            return
        if task.starts >= MOST_STARTS:
            raise ClusterError(f"Its worker was lost {task.starts} times. See the workers' logs.")
        suitable = self._suitable(known)
        if not suitable:
            self._stop.wait(CHECK_SECONDS)
        elif not task.future or suitable - task.offered_to:
            self._submit(task, suitable)

    def _submit(self, task: _Task, workers: frozenset[str]) -> None:
        self._withdraw(task)
        task.key = f"{self._topic}-{next(self._numbers)}"
        task.offered_to, task.submitted = workers, time.monotonic()
        task.finished = finished = threading.Event()
        self._tasks[task.key] = task
        try:
            task.future = self._roster.client.submit(
                on_worker.carry_out,
                task.order.model_dump_json(),
                self._luggage,
                self._topic,
                key=task.key,
                workers=sorted(workers),
                resources=self._needs,
                pure=False,
            )
        except Exception:
            self._roster.check_connection()
            raise
        task.future.add_done_callback(lambda _: finished.set())

    def _withdraw(self, task: _Task) -> None:
        if task.future:
            task.future.release()
        self._tasks.pop(task.key, None)
        task.future = task.running_on = None
        task.finished = threading.Event()

    def _on_event(self, event: tuple[float, dict[str, Any]]) -> None:
        message = event[1]
        task, member = self._tasks.get(message["key"]), self._roster.members.get(message["worker"])
        if task and member:
            task.running_on = member
            if message["progress"] is None:
                task.starts += 1
            else:
                task.hear(member, Progress.model_validate_json(message["progress"]))

    def _result(self, task: _Task) -> tuple[Member, Reply] | None:
        """None where it has to be submitted again."""
        try:
            address, text, complaint = task.future.result(timeout=ANSWER_SECONDS)
            member, reply = (
                self._roster.members.get(address, task.running_on),
                _as_reply(text, complaint, task.order),
            )
            # A queue that takes a machine back signals all its processes, and ours answers before it dies.
            if member and (self._stop.is_set() or not reply.was_stopped):
                return member, reply
        except (KilledWorker, CancelledError, OSError):
            task.starts += task.running_on is None
        except Exception as error:
            self._roster.check_connection()
            raise ClusterError(
                f"A worker could not run its task: {error!r}. See the workers' logs."
            ) from error
        self._withdraw(task)
        return None

    def _end(self, task: _Task) -> tuple[Member, Reply]:
        """What a running task has measured so far."""
        if member := task.running_on:
            with contextlib.suppress(OSError):
                self._roster.ask(on_worker.stop_task, task.key, workers=[member.address])
            if task.finished.wait(STOPPING_SECONDS) and (result := self._result(task)):
                return result
        raise Interrupted
