"""Which cards a run may use, and which of those each case can use on a target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from leakmatrix.backends.options import Wishes
from leakmatrix.backends.protocol import Site
from leakmatrix.cases.imports import imported_names
from leakmatrix.cases.script import Case
from leakmatrix.environments.tools import Tools
from leakmatrix.errors import SetupError
from leakmatrix.gpu import suitability
from leakmatrix.gpu.cards import Card, allowed_cards, least_busy, local_cards, visible_cards
from leakmatrix.gpu.leases import lease
from leakmatrix.matrix.placement import Placement, place
from leakmatrix.targets.families import Family
from leakmatrix.targets.spec import ImageTarget, PackageTarget, PythonTarget, Target


@dataclass(frozen=True)
class Cards:
    """Those that the run may use, on this machine and on the engine's."""

    here: Sequence[Card]
    engine: Sequence[Card]
    are_named: bool


def settle(
    wishes: Wishes, cases: Sequence[Case], targets: Sequence[Target], tools: Tools, say: Callable[[str], None]
) -> tuple[Placement, Cards | None]:
    placement = place(wishes.backend, cases, targets, wishes.docker, tools, say)
    return placement, _find_cards(wishes.card_names, placement, cases, targets) if wishes.docker.gpu else None


def _find_cards(
    names: Sequence[str], placement: Placement, cases: Sequence[Case], targets: Sequence[Target]
) -> Cards:
    docker = placement.docker
    if docker and docker.engine.is_remote:
        images = [target for target in targets if isinstance(target, ImageTarget)]
        remote = allowed_cards(docker.list_cards(images[0] if images else None), names)
        if all(placement.contains(case, target) for case in cases for target in targets):
            return Cards([], remote, bool(names))
    else:
        remote = None
    cards = local_cards()
    here = allowed_cards(cards, names or visible_cards(cards))
    return Cards(here, remote or here, bool(names))


@dataclass(frozen=True)
class CardFinder:
    target: Target
    memory_limit: int
    tools: Tools
    announce: Callable[[str], None]
    notice: Callable[[str], None]
    # By backend, framework and model of card.
    _failures: dict[tuple[str, str, str], SetupError | None] = field(default_factory=dict)

    def find(self, allowed: Cards, site: Site, case: Case) -> Sequence[Card]:
        cards = allowed.engine if site.setting.container else allowed.here
        frameworks = suitability.frameworks_in_use(site.setting.environment, imported_names(case.source))
        from_index = isinstance(self.target, PackageTarget | PythonTarget)
        for family, version in frameworks:
            cards = suitability.cards_that_run(family.package, version, cards, from_index=from_index)
        if not allowed.are_named:
            cards = least_busy(cards)
            if cards[0].is_busy:
                self.notice(f"No GPU is idle. Cells will share {cards[0].label} with other jobs.")
        for family, _ in frameworks:
            for model in dict.fromkeys(card.name for card in cards):
                self._try_once(site, family, [card for card in cards if card.name == model])
        return cards

    def _try_once(self, site: Site, family: Family, alike: Sequence[Card]) -> None:
        key = site.setting.backend, family.package, alike[0].name
        if key not in self._failures:
            self.announce(f"trying {family.package} on the {alike[0].name}")
            with lease(alike, self.tools.cache, self.tools.stop) as card:
                self._failures[key] = suitability.try_on_card(
                    site, family, card, self.memory_limit, self.tools.stop
                )
        if failure := self._failures[key]:
            raise failure
