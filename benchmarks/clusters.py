"""A real Dask cluster on loopback, and what sending cells to it costs."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from rich.table import Table

LOOPBACK = ("--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard")
CELLS, PAIRS = 100, 3


class LoopbackCluster:
    """Each worker has a working, cache and temporary folder of its own."""

    def __init__(self, folder: Path, variables: Mapping[str, str], *options: str) -> None:
        self.folder, self.variables, self._options = folder, variables, options
        self.workers: list[subprocess.Popen[bytes]] = []
        self.file = folder / "scheduler.json"
        arguments = ["scheduler", "--port=0", f"--scheduler-file={self.file}"]
        self.scheduler = self._start(folder / "scheduler", arguments, {}, "Scheduler at")
        while True:
            with contextlib.suppress(OSError, ValueError):
                self.address = json.loads(self.file.read_text())["address"]
                break
            time.sleep(0.05)

    def _start(
        self, home: Path, arguments: list[str], variables: Mapping[str, str], sign: str
    ) -> "subprocess.Popen[bytes]":
        (home / "tmp").mkdir(parents=True)
        own = {"XDG_CACHE_HOME": str(home / "cache"), "TMPDIR": str(home / "tmp")}
        with (home / "log").open("w") as log:
            command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK, *self._options]
            process = subprocess.Popen(
                command, cwd=home, env={**self.variables, **own, **variables}, stdout=log, stderr=log
            )
        while sign not in (home / "log").read_text():
            if process.poll() is not None:
                raise RuntimeError((home / "log").read_text())
            time.sleep(0.05)
        return process

    def home(self, number: int) -> Path:
        return self.folder / f"worker-{number}"

    def add_worker(self, *options: str, **variables: str) -> None:
        arguments = ["worker", self.address, "--nthreads=1", *(options or ["--no-nanny"])]
        self.workers.append(self._start(self.home(len(self.workers)), arguments, variables, "Registered to"))

    def close(self) -> None:
        for process in [*self.workers, self.scheduler]:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()


def cluster_cost(folder: Path) -> Table:
    scripts = [folder / f"script_{number}.py" for number in range(CELLS)]
    for script in scripts:
        script.write_text("kept = []\nfor step in range(200):\n    kept.append(b'x' * 20_000)\n")

    def seconds(*options: str) -> float:
        command = [sys.executable, "-m", "leakmatrix", "run", *scripts, "--on=current", "--jobs=2", *options]
        started = time.perf_counter()
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - started

    with contextlib.closing(LoopbackCluster(folder / "cluster", os.environ)) as cluster:
        cluster.add_worker()
        cluster.add_worker()
        pairs = [(seconds(), seconds("--scheduler", cluster.address)) for _ in range(PAIRS)]
    here, there = map(statistics.median, zip(*pairs, strict=True))
    table = Table("Two jobs", "Two workers", "Added to the run, a cell", "Added to a worker's time, a cell")
    added = (there - here) / CELLS
    table.add_row(f"{here:.1f} s", f"{there:.1f} s", f"{added:.2f} s", f"{2 * added:.2f} s")
    return table
