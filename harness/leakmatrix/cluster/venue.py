"""A cluster as the place where targets are built and cells measured."""

import contextlib
import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from leakmatrix.cases.script import Case
from leakmatrix.cluster import worker as on_worker
from leakmatrix.cluster.dispatch import Dispatcher, Knowledge, NobodyLeft
from leakmatrix.cluster.luggage import pack
from leakmatrix.cluster.messages import Built, Failure, Order, Progress, Reply, Trials
from leakmatrix.cluster.roster import Member, Roster
from leakmatrix.environments.locks import Locked
from leakmatrix.errors import InputError, LeakmatrixError, SetupError
from leakmatrix.files import write_atomically
from leakmatrix.matrix.cell import store_planned_cell
from leakmatrix.matrix.observer import Observer
from leakmatrix.matrix.plan import Variant, cases_of
from leakmatrix.matrix.request import Request
from leakmatrix.matrix.venue import Opened, Outcomes
from leakmatrix.privacy.credentials import without_own_secrets
from leakmatrix.privacy.names import merged, own_names
from leakmatrix.runs.folder import RunFolder
from leakmatrix.runs.reading import read_private_names
from leakmatrix.runs.records import MEMORY_VARIABLES, Cell, Worker
from leakmatrix.targets.dependencies import adjusted_for
from leakmatrix.targets.spec import Adjustments, PackageTarget, PythonTarget, Target

# A release that fails to install on this many machines is taken to be broken.
MOST_FAILED_BUILDS = 2


class Cluster:
    def __init__(
        self,
        roster: Roster,
        request: Request,
        folder: RunFolder,
        observer: Observer,
        stop: threading.Event,
        *,
        is_history: bool = False,
        disk: int | None = None,
    ) -> None:
        self._roster, self._request, self._folder, self._observer = roster, request, folder, observer
        self._is_history, self._disk = is_history, disk
        self.builds_at_once = request.limits.jobs
        includes = request.wishes.docker.includes
        self._luggage = pack(cases_of(request.variants), includes, request.arguments, observer.notice)
        needs = {on_worker.MEMORY: request.limits.memory} | (
            {on_worker.GPU: 1} if request.adjustments.gpu else {}
        )
        self._dispatcher = Dispatcher(roster, needs, self._luggage.archive, stop)
        self._naming = threading.Lock()

    @contextlib.contextmanager
    def open(self, target: Target, adjustments: Adjustments, cases: Sequence[Case]) -> Iterator[Outcomes]:
        """One worker resolves and builds the target. The others install its lock when they get a cell."""
        order, refusals = self._order(target, adjustments, cases), Knowledge()
        outcomes: dict[str, Opened | LeakmatrixError] = {}
        try:
            with contextlib.suppress(InputError):
                adjusted = adjusted_for(cases[0], target, adjustments)
                refusals.warm = self._find_warm(order.model_copy(update={"adjustments": adjusted}))
            member, reply = self._call(order, refusals, None)
        except LeakmatrixError as error:
            yield {case.name: error for case in cases}
            return
        knowledge: dict[str | None, Knowledge] = {}
        for case in cases:
            built = reply.outcomes[case.name]
            if isinstance(built, Failure):
                outcomes[case.name] = built.on(member.host)
                continue
            known = knowledge.setdefault(built.key, Knowledge({member.place}, set(refusals.refusing)))
            known.warm |= refusals.warm
            measure = partial(self._measure, self._order(target, adjustments, [case]), built, known)
            outcomes[case.name] = Opened(built.setting, measure)
        if settings := [outcome.setting for outcome in outcomes.values() if isinstance(outcome, Opened)]:
            self._observer.target_ready(target.label, settings)
        yield outcomes

    def _order(self, target: Target, adjustments: Adjustments, cases: Sequence[Case]) -> Order:
        request, luggage = self._request, self._luggage
        docker = replace(request.wishes.docker, includes=list(map(luggage.place_of, luggage.data)))
        variables = {name: value for name, value in os.environ.items() if MEMORY_VARIABLES.fullmatch(name)}
        # A preloaded library is a file of this machine's.
        variables.pop("LD_PRELOAD", None)
        return Order(
            target=target,
            adjustments=adjustments,
            cases={
                case.name: case.path.stem if case.is_builtin else f"./{luggage.place_of(case.path.resolve())}"
                for case in cases
            },
            working_folder=luggage.place_of(Path.cwd()),
            wishes=replace(request.wishes, docker=docker),
            limits=request.limits,
            thresholds=request.thresholds,
            explain=request.explain,
            variables=variables,
            is_history=self._is_history,
            disk=self._disk,
        )

    def _find_warm(self, order: Order) -> set[tuple[str, str]]:
        if not isinstance(order.target, PackageTarget | PythonTarget):
            return set()
        members = {member.address: member for member in self._dispatcher.able()}
        # It is only a preference, and a lost scheduler shows soon enough.
        with contextlib.suppress(Exception):
            answers = self._roster.ask(
                on_worker.has_environment, order.model_dump_json(), workers=list(members)
            )
            return {members[address].place for address, answer in answers.items() if answer is True}
        return set()

    def _call(self, order: Order, known: Knowledge, cell: Cell | None) -> tuple[Member, Reply]:
        """What one machine cannot set up, as for want of Docker or of the right card, another may."""
        refusals: list[tuple[Member, Reply]] = []
        is_built = isinstance(order.target, PackageTarget | PythonTarget)
        may_be_broken = is_built and not (cell or order.adjustments.gpu)
        rows: set[str] = set()
        try:
            while not (may_be_broken and len(refusals) == MOST_FAILED_BUILDS):
                hear = partial(self._hear, order.target.label, cell, rows)
                member, reply = self._dispatcher.call(order, known, hear)
                self._note_names(reply)
                if not reply.is_refusal:
                    known.warm.add(member.place)
                    return member, reply
                known.refusing.add(member.place)
                refusals.append((member, reply))
        except NobodyLeft:
            if not refusals:
                raise SetupError(f"No worker that is left can set up {order.target.label}.") from None
        finally:
            for row in rows:
                self._observer.target_idle(row)
        return refusals[0]

    def _hear(
        self, label: str, cell: Cell | None, rows: set[str], member: Member, progress: Progress
    ) -> None:
        row = f"{label} on {member.host}"
        if progress.kind == "notice":
            self._observer.notice(f"{member.host}: {progress.text}")
        elif progress.kind == "building":
            rows.add(row)
            self._observer.target_working(row, progress.text)
        elif progress.kind == "built":
            self._observer.target_idle(row)
        elif cell and progress.kind == "step":
            self._observer.step_chosen(cell, progress.text)
        elif cell:
            self._observer.cell_sampled(cell, progress.step, progress.memory)

    def _note_names(self, reply: Reply) -> None:
        with self._naming:
            known = read_private_names(self._folder)
            if (names := merged(known, own_names(), reply.names)) != known:
                self._folder.save_private_names(names)

    def _measure(
        self, order: Order, built: Built, known: Knowledge, cell: Cell, variant: Variant, wanted: int
    ) -> None:
        locked = Locked(built.setting.environment, built.setting.lock, built.key) if built.key else None
        trials = Trials(
            cell=cell,
            wanted=wanted,
            max_steps=variant.max_steps,
            step_options=variant.step_options,
            locked=locked,
        )
        member, reply = self._call(order.model_copy(update={"trials": trials}), known, cell)
        outcome = reply.outcomes[variant.case.name]
        if isinstance(outcome, Failure):
            raise outcome.on(member.host)
        assert reply.cell is not None
        for number, (curve, log) in reply.trials.items():
            write_atomically(self._folder.curve(cell.id, number), curve)
            write_atomically(self._folder.log(cell.id, number), without_own_secrets(log))
        for name, value in reply.cell:
            setattr(cell, name, value)
        cell.worker = Worker(host=member.host, address=member.address)
        store_planned_cell(cell, variant, outcome.setting, self._folder)
        if cell.trials:
            self._observer.cell_finished(cell)
