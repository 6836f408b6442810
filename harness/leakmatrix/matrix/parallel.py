"""Runs tasks side by side."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

Result = TypeVar("Result")


def in_parallel(tasks: Iterable[Callable[[], Result]], workers: int, stop: threading.Event) -> list[Result]:
    with ThreadPoolExecutor(workers) as pool:
        futures = [pool.submit(task) for task in tasks]
        # A case's own failures are results. What is raised, such as a full disk, would hit the rest too.
        if any(future.exception() for future in wait(futures, return_when=FIRST_EXCEPTION).done):
            stop.set()
    return [future.result() for future in futures]
