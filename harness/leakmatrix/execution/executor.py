"""What builds a run's environments and measures its cells: this machine, or a cluster."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Protocol

from leakmatrix.cases.script import Case
from leakmatrix.environments.targets import Adjustments, Target
from leakmatrix.environments.tools import Tools
from leakmatrix.errors import LeakmatrixError
from leakmatrix.execution.observer import Observer
from leakmatrix.execution.plan import Plan
from leakmatrix.execution.runner import RunnerInfo
from leakmatrix.execution.variants import Variant
from leakmatrix.store.folder import RunFolder
from leakmatrix.store.records import Cell


class CellRunner(Protocol):
    """A target that is ready for one case."""

    @property
    def info(self) -> RunnerInfo: ...

    def measure(self, cell: Cell, variant: Variant, trials: int) -> None:
        """Gives a stored cell that many trials, or raises why no machine could."""


# By each case's name.
CellRunners = Mapping[str, CellRunner | LeakmatrixError]


class Executor(ABC):
    builds_at_once: int
    # Those of a cluster's workers. Empty on this machine.
    machines: Sequence[str] = ()

    def __init__(self, plan: Plan, folder: RunFolder, tools: Tools, observer: Observer) -> None:
        self.plan, self.folder, self.tools, self.observer = plan, folder, tools, observer

    @abstractmethod
    def open(
        self, target: Target, adjustments: Adjustments, cases: Sequence[Case]
    ) -> contextlib.AbstractContextManager[CellRunners]:
        """In a history, the target's environment may be removed once it is closed."""
