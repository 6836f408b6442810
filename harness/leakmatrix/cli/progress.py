"""Live progress on a terminal, and a line per finished piece of work anywhere."""

import threading
from collections.abc import Sequence

from rich.progress import Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

from leakmatrix.backends.protocol import Setting
from leakmatrix.cli.terminal import plain, say, stderr
from leakmatrix.runs.records import Cell
from leakmatrix.units import format_bytes


def _name(cell: Cell) -> str:
    return f"{cell.case}{'' if cell.variant == 'default' else f' [{cell.variant}]'} on {cell.target}"


class LiveProgress:
    def __init__(self) -> None:
        columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
        self.display = Progress(
            *columns, console=stderr, transient=True, refresh_per_second=4, disable=not stderr.is_terminal
        )
        self._rows: dict[str, TaskID] = {}
        self._noticed: set[str] = set()
        self._lock = threading.Lock()
        self._total = self._finished = 0

    def _show(self, key: str, text: str) -> None:
        with self._lock:
            if key not in self._rows:
                self._rows[key] = self.display.add_task("", total=None)
            self.display.update(self._rows[key], description=plain(text).plain)

    def _hide(self, key: str) -> None:
        with self._lock:
            if key in self._rows:
                self.display.remove_task(self._rows.pop(key))

    def notice(self, text: str) -> None:
        self._say_once(text, "yellow")

    def step_chosen(self, cell: Cell, sentence: str) -> None:
        self._say_once(f"{cell.case}: {sentence}")

    def _say_once(self, text: str, style: str = "") -> None:
        with self._lock:
            if text not in self._noticed:
                self._noticed.add(text)
                say(text, style)

    def target_working(self, label: str, activity: str) -> None:
        self._show(label, f"{label}: {activity}")
        if not stderr.is_terminal:
            say(f"{label}: {activity}")

    def target_ready(self, label: str, settings: Sequence[Setting]) -> None:
        self._hide(label)
        environment = settings[0].environment
        has_package = environment.package not in (None, "python")
        package = f"{environment.package} {environment.version} on " if has_package else ""
        dated = f", as of {environment.as_of}" if environment.as_of else ""
        backends = sorted({setting.backend for setting in settings})
        say(f"{label}: {package}Python {environment.python}{dated}; backend {' and '.join(backends)}")
        for note in environment.notes:
            say(f"{label}: {note}", "yellow")

    def target_idle(self, label: str) -> None:
        self._hide(label)

    def cells_planned(self, total: int) -> None:
        self._total = total

    def cell_sampled(self, cell: Cell, step: float, memory: int | None) -> None:
        unit = "second" if cell.is_by_time else "step"
        state = "starting" if memory is None else f"{unit} {step:,.0f}, {format_bytes(memory)}"
        if memory is None and cell.inspected:
            state = "looking for what holds the memory"
        elif cell.capacity and cell.trials and (small := cell.trials[-1].capacity):
            state += f", with {cell.capacity.name} = {small:,}"
        self._show(cell.id, f"{_name(cell)}: {state}")

    def cell_finished(self, cell: Cell) -> None:
        self._hide(cell.id)
        status = cell.ending()[0]
        ending = {"ok": "measured", "skipped": "interrupted"}.get(status, status)
        seconds = sum(trial.seconds or 0 for trial in cell.trials)
        with self._lock:
            self._finished += 1
            where = f", by {cell.worker.host}" if cell.worker else ""
            say(f"[{self._finished}/{self._total}] {_name(cell)}: {ending}, {seconds:.0f} s{where}", "dim")
