"""Carries out orders in a process of its own, which stops when its standard input closes.

So a dead worker leaves nothing running, and the script gets a working folder and variables of its own.
It reads an order's line, the luggage's length on a line, and the luggage. It writes progress, then a reply.
"""

import contextlib
import gc
import os
import queue
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from leakmatrix.backends.protocol import Setting
from leakmatrix.cases.constants import replace_constants
from leakmatrix.cases.script import Case, builtin_cases, load_case
from leakmatrix.cases.stepping import plan_steps
from leakmatrix.cluster.luggage import unpack
from leakmatrix.cluster.messages import Built, Failure, Order, Progress, Reply, Trials
from leakmatrix.environments.cache import Cache
from leakmatrix.environments.disk import Disk, default_budget
from leakmatrix.environments.tools import Tools
from leakmatrix.errors import LeakmatrixError, SetupError, describe_os_error
from leakmatrix.matrix.card_choice import settle
from leakmatrix.matrix.cell import store_planned_cell
from leakmatrix.matrix.plan import Variant
from leakmatrix.matrix.request import Request
from leakmatrix.matrix.venue import Opened, ThisMachine
from leakmatrix.privacy.credentials import without_own_secrets
from leakmatrix.privacy.names import own_names
from leakmatrix.runs.folder import RunFolder
from leakmatrix.runs.records import MEMORY_VARIABLES, Cell
from leakmatrix.targets.index_settings import IndexSettings
from leakmatrix.targets.spec import InterpreterTarget, parse_target

SECONDS_BETWEEN_SAMPLES = 1.0
# Dask gives its workers this one too, besides allocator and thread settings that would change a curve.
DASK_HASH_SEED = "6640"


def _send(line: str) -> None:
    with contextlib.suppress(BrokenPipeError):
        sys.stdout.buffer.write(f"{line}\n".encode())
        sys.stdout.buffer.flush()


class Relay:
    """Passes on what the run's own observer should hear."""

    def __init__(self) -> None:
        self._last_sample = 0.0

    def notice(self, text: str) -> None:
        _send(Progress(kind="notice", text=text).model_dump_json())

    def step_chosen(self, cell: Cell, sentence: str) -> None:
        _send(Progress(kind="step", text=sentence).model_dump_json())

    def target_working(self, label: str, activity: str) -> None:
        _send(Progress(kind="building", text=activity).model_dump_json())

    def target_ready(self, label: str, settings: Sequence[Setting]) -> None:
        _send(Progress(kind="built").model_dump_json())

    def target_idle(self, label: str) -> None:
        self.target_ready(label, [])

    def cell_sampled(self, cell: Cell, step: float, memory: int | None) -> None:
        if time.monotonic() - self._last_sample > SECONDS_BETWEEN_SAMPLES:
            self._last_sample = time.monotonic()
            _send(Progress(kind="sample", step=step, memory=memory).model_dump_json())

    def cells_planned(self, total: int) -> None:
        """The run counts its own cells."""

    def cell_finished(self, cell: Cell) -> None:
        """The reply says so."""


def cache_for(order: Order) -> Cache:
    return Cache(Cache().place("histories") / "cluster") if order.is_history else Cache()


def _adopt_variables(variables: dict[str, str]) -> None:
    for name, value in list(os.environ.items()):
        is_replaced = MEMORY_VARIABLES.fullmatch(name) and name != "LD_PRELOAD"
        if is_replaced or (name, value) == ("PYTHONHASHSEED", DASK_HASH_SEED):
            del os.environ[name]
    os.environ.update(variables)


def _variant(case: Case, trials: Trials) -> Variant:
    cell, options = trials.cell, trials.step_options
    source = replace_constants(case.source, case.constants, cell.overrides)
    plan = plan_steps(source, case.path.name, options)
    return Variant(case, cell.variant, cell.overrides, source, trials.max_steps, options, plan, cell.capacity)


def _carry_out(order: Order, files: Path, folder: RunFolder, stop: threading.Event) -> Reply:
    # An interpreter's path is the worker's, and so is `current`.
    target = parse_target(order.target.label) if isinstance(order.target, InterpreterTarget) else order.target
    cache, relay = cache_for(order), Relay()
    tools = Tools(cache, IndexSettings.load(), stop)
    (files / order.working_folder).mkdir(parents=True, exist_ok=True)
    os.chdir(files / order.working_folder)
    places = {
        name: place if place in builtin_cases() else str(files / place) for name, place in order.cases.items()
    }
    cases = [replace(load_case(place), name=name) for name, place in places.items()]
    includes = [files / path for path in order.wishes.docker.includes]
    wishes = replace(order.wishes, docker=replace(order.wishes.docker, includes=includes))
    placement, cards = settle(wishes, cases, [target], tools, relay.notice)
    request = Request(
        variants=[],
        adjustments=order.adjustments,
        arguments=[],
        wishes=wishes,
        placement=placement,
        cards=cards,
        limits=order.limits,
        repeat=1,
        thresholds=order.thresholds,
        budget=None,
        explain=order.explain,
        options=[],
    )
    with cache.in_use():
        disk = Disk(cache, order.disk or default_budget(cache), stop) if order.is_history else None
        venue = ThisMachine(
            request, folder, tools, relay, disk, order.trials.locked if order.trials else None
        )
        with venue.open(target, order.adjustments, cases) as outcomes:
            reply = Reply(outcomes={name: _as_message(found) for name, found in outcomes.items()})
            if order.trials and isinstance(opened := outcomes[cases[0].name], Opened):
                _measure(order.trials, _variant(cases[0], order.trials), opened, folder, reply)
    return reply


def _as_message(outcome: Opened | LeakmatrixError) -> Built | Failure:
    if isinstance(outcome, LeakmatrixError):
        return Failure.of(outcome)
    # The worker's variables may hold secrets.
    setting = replace(outcome.setting, variables={})
    return Built(setting=setting, key=outcome.folder.name.partition("+")[0] if outcome.folder else None)


def _measure(trials: Trials, variant: Variant, opened: Opened, folder: RunFolder, reply: Reply) -> None:
    reply.cell, earlier = trials.cell, len(trials.cell.trials)
    store_planned_cell(reply.cell, variant, opened.setting, folder)
    if reply.cell.applies:
        opened.measure(reply.cell, variant, trials.wanted)
    for trial in reply.cell.trials[earlier:]:
        curve, log = folder.curve(reply.cell.id, trial.number), folder.log(reply.cell.id, trial.number)
        reply.trials[trial.number] = curve.read_bytes().decode(), log.read_bytes().decode(errors="replace")


def _answer(order: Order, luggage: bytes, stop: threading.Event) -> Reply:
    _adopt_variables(order.variables)
    try:
        with (
            tempfile.TemporaryDirectory(prefix="leakmatrix-", ignore_cleanup_errors=True) as scratch,
            contextlib.chdir(scratch),
        ):
            unpack(luggage, Path(scratch) / "files")
            reply = _carry_out(order, Path(scratch) / "files", RunFolder(Path(scratch) / "run"), stop)
    except (LeakmatrixError, OSError) as error:
        failure = Failure.of(SetupError(describe_os_error(error)) if isinstance(error, OSError) else error)
        failure.message = without_own_secrets(failure.message)
        reply = Reply(outcomes=dict.fromkeys(order.cases, failure))
    reply.names, reply.was_stopped = own_names(), stop.is_set()
    return reply


def _listen(orders: "queue.Queue[tuple[bytes, bytes] | None]", stop: threading.Event) -> None:
    try:
        # Not sys.stdin, whose lock Python would wait for at exit.
        with open(sys.stdin.fileno(), "rb", closefd=False) as commands:
            while order := commands.readline():
                orders.put((order, commands.read(int(commands.readline()))))
    finally:
        stop.set()
        orders.put(None)


def main() -> None:
    gc.freeze()
    orders: queue.Queue[tuple[bytes, bytes] | None] = queue.Queue()
    stop = threading.Event()
    threading.Thread(target=_listen, args=[orders, stop], daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    for order, luggage in iter(orders.get, None):
        _send(_answer(Order.model_validate_json(order), luggage, stop).model_dump_json())


if __name__ == "__main__":
    main()
