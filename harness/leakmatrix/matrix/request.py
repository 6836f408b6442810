"""What a run is to measure, and how, whatever its targets."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from leakmatrix import __version__
from leakmatrix.backends.options import Wishes
from leakmatrix.matrix.card_choice import Cards
from leakmatrix.matrix.limits import Limits
from leakmatrix.matrix.placement import Placement
from leakmatrix.matrix.plan import Variant
from leakmatrix.runs.records import History, Manifest, Thresholds
from leakmatrix.targets.spec import Adjustments


@dataclass(frozen=True)
class Request:
    variants: Sequence[Variant]
    adjustments: Adjustments
    arguments: Sequence[str]
    wishes: Wishes
    # On a cluster, these two are empty, and each worker settles its own.
    placement: Placement
    cards: Cards | None
    limits: Limits
    repeat: int
    thresholds: Thresholds
    budget: int | None
    explain: bool
    # As typed, those that apply to every cell and can change its result.
    options: Sequence[str]

    def manifest(self, cells: list[str], history: History | None = None) -> Manifest:
        return Manifest(
            leakmatrix=__version__,
            created=datetime.now(UTC),
            thresholds=self.thresholds,
            budget=self.budget,
            history=history,
            cells=cells,
        )
