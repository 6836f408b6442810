"""Measures a history's cells: from the store where it can, and otherwise building while it measures."""

import contextlib
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from leakmatrix.analysis.cells import JudgedCell, judge_cell
from leakmatrix.environments.prepare import known_lock
from leakmatrix.environments.tools import Tools
from leakmatrix.errors import FULL_DISK_ADVICE, InputError, Interrupted, LeakmatrixError, NetworkError
from leakmatrix.history.reuse import CellStore, settings_hash
from leakmatrix.matrix.cell import plan_cell, store_planned_cell
from leakmatrix.matrix.observer import Observer
from leakmatrix.matrix.parallel import in_parallel
from leakmatrix.matrix.plan import Variant, cases_of
from leakmatrix.matrix.request import Request
from leakmatrix.matrix.venue import Opened, Venue
from leakmatrix.runs.folder import RunFolder
from leakmatrix.runs.reading import read_cell
from leakmatrix.runs.records import Cell, Crossing, History
from leakmatrix.targets.dependencies import adjusted_for
from leakmatrix.targets.spec import Adjustments, PackageTarget, PythonTarget


@dataclass(frozen=True)
class Order:
    """A cell that should have this many trials."""

    variant: Variant
    target: PackageTarget | PythonTarget
    adjustments: Adjustments
    release: str
    trials: int
    crossing: Crossing | None = None


@dataclass
class Bench:
    request: Request
    history: History
    folder: RunFolder
    tools: Tools
    observer: Observer
    venue: Venue
    reuses: bool
    # Those of a cluster's workers. Empty on this machine.
    machines: Sequence[str]
    # By id.
    cells: dict[str, JudgedCell] = field(default_factory=dict)
    # A failure that would meet every other release too.
    obstacle: LeakmatrixError | None = None

    def __post_init__(self) -> None:
        self._store = CellStore(self.tools.cache)
        self._measuring = threading.Semaphore(self.request.limits.jobs)
        self._saving = threading.Lock()
        self._settings = {
            (variant.case.name, variant.name): settings_hash(variant, self.request, self.machines)
            for variant in self.request.variants
        }
        self._total = 0

    def fulfil(self, orders: Sequence[Order]) -> None:
        sharing: dict[tuple[object, Adjustments], list[Order]] = {}
        for order in orders:
            if not self._is_met(order, self._known_lock(order)):
                sharing.setdefault((order.target, order.adjustments), []).append(order)
                self._total += 1
        self.observer.cells_planned(self._total)
        # The spare worker builds the next environment.
        tasks = [partial(self._fulfil_on_one_target, group) for group in sharing.values()]
        in_parallel(tasks, self.request.limits.jobs + 1, self.tools.stop)

    def save(self) -> None:
        with self._saving:
            order = {release: index for index, release in enumerate(self.history.releases)}
            records = [cell.stored.record for cell in list(self.cells.values())]
            records.sort(
                key=lambda record: (record.case, record.variant, order[record.release or ""], record.id)
            )
            self.folder.save_manifest(self.request.manifest([record.id for record in records], self.history))

    def _planned(self, order: Order) -> Cell:
        cell = plan_cell(order.variant, order.target, self.request)
        cell.release, cell.crossing = order.release, order.crossing
        return cell

    def _settings_of(self, order: Order) -> str:
        return self._settings[order.variant.case.name, order.variant.name]

    def _known_lock(self, order: Order) -> str | None:
        if self.machines:
            return None
        try:
            adjustments = adjusted_for(order.variant.case, order.target, order.adjustments)
        except InputError:
            return None
        return known_lock(order.target, adjustments, self.tools)

    def _is_met(self, order: Order, lock_hash: str | None) -> bool:
        planned = self._planned(order)
        may_reuse = self.reuses and lock_hash and planned.id not in self.cells
        if may_reuse and (
            cell := self._store.restore(self._settings_of(order), lock_hash or "", planned, self.folder)
        ):
            self._note(cell)
        return planned.id in self.cells and len(self.cells[planned.id].stored.as_configured) >= order.trials

    def _note(self, cell: Cell) -> None:
        stored = read_cell(self.folder, cell.id)
        self.cells[cell.id] = judge_cell(stored, self.request.thresholds, self.request.budget)
        self.save()

    def _fulfil_on_one_target(self, orders: Sequence[Order]) -> None:
        if self.tools.stop.is_set() or self.obstacle:
            return
        first, cases = orders[0], cases_of([order.variant for order in orders])
        with (
            contextlib.suppress(Interrupted),
            self.venue.open(first.target, first.adjustments, cases) as outcomes,
        ):
            for order in orders:
                self._fulfil(order, outcomes[order.variant.case.name])

    def _fulfil(self, order: Order, outcome: Opened | LeakmatrixError) -> None:
        if isinstance(outcome, Interrupted) or self.tools.stop.is_set():
            raise Interrupted
        if isinstance(outcome, LeakmatrixError) and (
            isinstance(outcome, NetworkError) or FULL_DISK_ADVICE in str(outcome)
        ):
            self.obstacle = outcome
            return
        lock_hash = outcome.setting.environment.lock_hash if isinstance(outcome, Opened) else None
        if self._is_met(order, lock_hash):
            return
        cell = self._planned(order)
        earlier = self.cells[cell.id].stored.record if cell.id in self.cells else None
        if earlier and earlier.environment and earlier.environment.lock_hash == lock_hash:
            cell = earlier.model_copy(deep=True)
        else:
            store_planned_cell(
                cell, order.variant, outcome.setting if isinstance(outcome, Opened) else outcome, self.folder
            )
        if isinstance(outcome, Opened) and cell.applies:
            try:
                with self._measuring:
                    outcome.measure(cell, order.variant, order.trials)
            except LeakmatrixError as error:
                # The release was installed once, so this is no fault of its own.
                self.obstacle = None if isinstance(error, Interrupted) else error
                return
            if not self.tools.stop.is_set():
                self._store.keep(self._settings_of(order), cell, self.folder)
        self._note(cell)
