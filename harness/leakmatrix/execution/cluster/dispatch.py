"""Hands a task to Dask, which schedules and retries it, and waits for the reply."""

import contextlib
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from leakmatrix.errors import ClusterError, Interrupted
from leakmatrix.execution.cluster import worker as on_worker
from leakmatrix.execution.cluster.messages import Progress, Reply, Task
from leakmatrix.execution.cluster.pool import ANSWER_SECONDS, WorkerInfo, WorkerPool
from leakmatrix.store.files import from_json, to_json
from leakmatrix.units import MIB

CHECK_SECONDS = 0.2
STOPPING_SECONDS = 20
RETRIES = 3
# A larger workspace is sent once, and not with each task.
LARGEST_INLINE_WORKSPACE = MIB


class Affinity(Struct):
    """The caches that have one environment, and those where it cannot be had."""

    warm: set[tuple[str, str]] = set()
    refusing: set[tuple[str, str]] = set()


class AllRefused(Exception):
    """Every worker that could take the task has refused it."""


class _Submission(Struct):
    key: str
    future: Any
    # The addresses that Dask may choose from, and then the one that it chose.
    workers: list[str]
    hear: Callable[[WorkerInfo, Progress], None]
    running_on: WorkerInfo | None = None


class Dispatcher:
    def __init__(
        self, pool: WorkerPool, needs: Mapping[str, int], workspace: bytes, stop: threading.Event
    ) -> None:
        self._pool, self._needs, self._stop = pool, dict(needs), stop
        self._topic = f"leakmatrix-{uuid.uuid4().hex}"
        self._submissions: dict[str, _Submission] = {}
        self._room = threading.Condition()
        self._workspace = workspace
        if len(workspace) > LARGEST_INLINE_WORKSPACE:
            self._workspace = pool.client.submit(bytes, workspace, key=f"{self._topic}-workspace")
        pool.client.subscribe_topic(self._topic, self._on_event)

    def call(
        self, task: Task, affinity: Affinity, hear: Callable[[WorkerInfo, Progress], None]
    ) -> tuple[WorkerInfo, Reply]:
        # Dask cannot retry a task once every worker that it may use is gone.
        for _ in range(1 + RETRIES):
            submission = self._submit(task, affinity, hear)
            try:
                if self._wait(submission):
                    return self._result(submission)
            finally:
                submission.future.release()
                with self._room:
                    del self._submissions[submission.key]
                    self._room.notify()
        raise ClusterError(f"Its worker was lost {1 + RETRIES} times. See the workers' logs.")

    def _submit(
        self, task: Task, affinity: Affinity, hear: Callable[[WorkerInfo, Progress], None]
    ) -> _Submission:
        with self._room:
            # Dask would leave a task waiting at a busy worker, even once another has joined.
            while not (workers := self._free_workers(affinity)):
                if self._stop.is_set():
                    raise Interrupted
                self._room.wait(CHECK_SECONDS)
            key = f"leakmatrix-{uuid.uuid4().hex}"
            options = {"key": key, "workers": workers, "resources": self._needs, "retries": RETRIES}
            try:
                future = self._pool.client.submit(
                    on_worker.run_task, to_json(task), self._workspace, self._topic, **options
                )
            except Exception:
                self._pool.check_connection()
                raise
            self._submissions[key] = _Submission(key, future, workers, hear)
            return self._submissions[key]

    def _free_workers(self, affinity: Affinity) -> list[str]:
        """Only those that have the environment, if there are any.

        Dask's loose restrictions could say that, but let a task go to a worker without its resources.
        """
        able = self._pool.able(self._needs)
        willing = [worker for worker in able if worker.cache_key not in affinity.refusing]
        if able and not willing:
            raise AllRefused
        # A task that has not started yet may take any one of its workers.
        taken = Counter(
            address
            for each in self._submissions.values()
            for address in ([each.running_on.address] if each.running_on else each.workers)
        )
        free = [worker for worker in willing if taken[worker.address] < worker.slots(self._needs)]
        return [
            worker.address for worker in [each for each in free if each.cache_key in affinity.warm] or free
        ]

    def _wait(self, submission: _Submission) -> bool:
        """False where its workers are gone. After Ctrl-C, a running task sends what it has so far."""
        done = threading.Event()
        submission.future.add_done_callback(lambda _: done.set())
        while not done.wait(CHECK_SECONDS):
            self._pool.check_connection()
            if self._stop.is_set():
                if worker := submission.running_on:
                    with contextlib.suppress(OSError):
                        self._pool.ask(on_worker.stop_task, submission.key, workers=[worker.address])
                if not (worker and done.wait(STOPPING_SECONDS)):
                    raise Interrupted
            elif not self._pool.workers.keys() & submission.workers:
                return False
        return True

    def _result(self, submission: _Submission) -> tuple[WorkerInfo, Reply]:
        try:
            address, reply = submission.future.result(timeout=ANSWER_SECONDS)
        except Exception as error:
            self._pool.check_connection()
            raise ClusterError(
                f"A worker could not run its task: {error!r}. See the workers' logs."
            ) from error
        return self._pool.known[address], from_json(Reply, reply)

    def _on_event(self, event: tuple[float, dict[str, Any]]) -> None:
        message = event[1]
        with self._room:
            if submission := self._submissions.get(message["key"]):
                submission.running_on = self._pool.known[message["worker"]]
                self._room.notify()
        if submission:
            submission.hear(self._pool.known[message["worker"]], from_json(Progress, message["progress"]))
