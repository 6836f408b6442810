"""Where a run's environments are built and its cells measured: on this machine, or on a cluster."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol

from leakmatrix.backends.protocol import Setting
from leakmatrix.cases.script import Case
from leakmatrix.environments.disk import Disk
from leakmatrix.environments.locks import Locked
from leakmatrix.environments.tools import Tools
from leakmatrix.errors import LeakmatrixError
from leakmatrix.matrix.cell import measure_cell
from leakmatrix.matrix.observer import Observer
from leakmatrix.matrix.plan import Variant
from leakmatrix.matrix.request import Request
from leakmatrix.matrix.sites import Ready, SiteOpener
from leakmatrix.matrix.trial import TrialRunner
from leakmatrix.runs.folder import RunFolder
from leakmatrix.runs.records import Cell
from leakmatrix.targets.spec import Adjustments, Target

BUILDS_AT_ONCE = 3


@dataclass(frozen=True)
class Opened:
    """A target that is ready for one case."""

    setting: Setting
    # Gives a stored cell that many trials, or raises why no machine could.
    measure: Callable[[Cell, Variant, int], None]
    # Where we built the environment, if that was on this machine.
    folder: Path | None = None


Outcomes = Mapping[str, Opened | LeakmatrixError]


class Venue(Protocol):
    @property
    def builds_at_once(self) -> int: ...

    def open(
        self, target: Target, adjustments: Adjustments, cases: Sequence[Case]
    ) -> contextlib.AbstractContextManager[Outcomes]:
        """By each case's name."""


@dataclass(frozen=True)
class ThisMachine:
    request: Request
    folder: RunFolder
    tools: Tools
    observer: Observer
    # With one, an environment may go once it is closed.
    disk: Disk | None = None
    locked: Locked | None = None
    builds_at_once: int = field(default=BUILDS_AT_ONCE, init=False)

    @contextlib.contextmanager
    def open(self, target: Target, adjustments: Adjustments, cases: Sequence[Case]) -> Iterator[Outcomes]:
        request = self.request
        opener = SiteOpener(
            cases,
            adjustments,
            request.placement,
            request.cards,
            request.limits.memory,
            self.tools,
            self.observer,
            self.locked,
        )
        with contextlib.ExitStack() as stack:
            if self.disk:
                outcomes = stack.enter_context(self.disk.holding(partial(opener.open, target), _folders))
                stack.callback(opener.discard_images, outcomes)
            else:
                outcomes = opener.open(target)
            yield {
                name: self._opened(found) if isinstance(found, Ready) else found
                for name, found in outcomes.items()
            }

    def _opened(self, ready: Ready) -> Opened:
        runner = TrialRunner(self.folder, self.request.limits, self.observer, self.tools.stop)

        def measure(cell: Cell, variant: Variant, trials: int) -> None:
            measure_cell(runner, cell, variant, ready, trials, self.request, self.tools)

        return Opened(ready.site.setting, measure, ready.folder)


def _folders(outcomes: Mapping[str, Ready | LeakmatrixError]) -> set[Path]:
    return {outcome.folder for outcome in outcomes.values() if isinstance(outcome, Ready) and outcome.folder}
