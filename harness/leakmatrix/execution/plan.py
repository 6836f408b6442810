"""A spec with all that follows from it: the scripts to run, where they run, and within which limits."""

from datetime import UTC, datetime

from msgspec import Struct

from leakmatrix import __version__
from leakmatrix.cases.script import Case
from leakmatrix.environments.targets import Adjustments
from leakmatrix.execution.gpu.choice import Cards
from leakmatrix.execution.limits import Limits
from leakmatrix.execution.placement import Placement
from leakmatrix.execution.variants import Variant
from leakmatrix.spec import Spec
from leakmatrix.store.records import History, Manifest


class Plan(Struct, frozen=True):
    spec: Spec
    cases: list[Case]
    variants: list[Variant]
    adjustments: Adjustments
    limits: Limits
    # On a cluster these two are empty, and each worker finds its own.
    placement: Placement = Placement()
    cards: Cards | None = None

    def manifest(self, cells: list[str], history: History | None = None) -> Manifest:
        return Manifest(
            leakmatrix=__version__,
            created=datetime.now(UTC),
            thresholds=self.spec.trickle_line,
            budget=self.spec.budget_bytes,
            history=history,
            cells=cells,
        )
