"""Live progress on a terminal, and a line per finished piece of work anywhere."""

import sys
import threading
from collections.abc import Sequence

from leakmatrix.cli.live_rows import LiveRows
from leakmatrix.execution.observer import Observer
from leakmatrix.execution.runner import RunnerInfo
from leakmatrix.output.wording.steps import describe_step
from leakmatrix.store.records import Cell, History
from leakmatrix.units import count, format_bytes


def _name(cell: Cell) -> str:
    return f"{cell.case}{'' if cell.variant == 'default' else f' [{cell.variant}]'} on {cell.target}"


class LiveProgress(Observer):
    def __init__(self) -> None:
        self._rows = LiveRows()
        self._noticed: set[str] = set()
        self._lock = threading.Lock()
        self._total = self._finished = 0

    def close(self) -> None:
        self._rows.close()

    def releases_listed(self, history: History) -> None:
        releases = history.releases
        self._rows.say(
            f"{history.package}: {count(len(releases), 'release')}, from {releases[0]} to {releases[-1]}"
        )

    def notice(self, text: str) -> None:
        self._say_once(text, "yellow")

    def step_chosen(self, cell: Cell, source: str) -> None:
        self._say_once(f"{cell.case}: {describe_step(cell, source)}")

    def _say_once(self, text: str, style: str = "") -> None:
        with self._lock:
            if text not in self._noticed:
                self._noticed.add(text)
                self._rows.say(text, style)

    def target_working(self, label: str, activity: str) -> None:
        self._rows.set(label, f"{label}: {activity}")
        if not sys.stderr.isatty():
            self._rows.say(f"{label}: {activity}")

    def target_ready(self, label: str, runners: Sequence[RunnerInfo]) -> None:
        self._rows.remove(label)
        environment = runners[0].environment
        has_package = environment.package not in (None, "python")
        package = f"{environment.package} {environment.version} on " if has_package else ""
        dated = f", as of {environment.as_of}" if environment.as_of else ""
        backends = sorted({runner.backend for runner in runners})
        self._rows.say(
            f"{label}: {package}Python {environment.python}{dated}; backend {' and '.join(backends)}"
        )
        for note in environment.notes:
            self._rows.say(f"{label}: {note}", "yellow")

    def target_idle(self, label: str) -> None:
        self._rows.remove(label)

    def cells_planned(self, total: int) -> None:
        self._total = total

    def cell_sampled(self, cell: Cell, step: float, memory: int | None) -> None:
        unit = "second" if cell.is_by_time else "step"
        state = "starting" if memory is None else f"{unit} {step:,.0f}, {format_bytes(memory)}"
        if memory is None and cell.inspected:
            state = "looking for what holds the memory"
        elif cell.capacity and cell.trials and (small := cell.trials[-1].capacity):
            state += f", with {cell.capacity.name} = {small:,}"
        self._rows.set(cell.id, f"{_name(cell)}: {state}")

    def cell_finished(self, cell: Cell) -> None:
        self._rows.remove(cell.id)
        status = cell.ending()[0]
        ending = {"ok": "measured", "skipped": "interrupted"}.get(status, status)
        seconds = sum(trial.seconds or 0 for trial in cell.trials)
        with self._lock:
            self._finished += 1
            where = f", by {cell.worker.host}" if cell.worker else ""
            self._rows.say(
                f"[{self._finished}/{self._total}] {_name(cell)}: {ending}, {seconds:.0f} s{where}", "dim"
            )
