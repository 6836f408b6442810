"""Gets each target ready wherever its cells will run, with the cards that it can use there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from leakmatrix.backends import local
from leakmatrix.backends.protocol import Site
from leakmatrix.cases.imports import imported_names
from leakmatrix.cases.script import Case
from leakmatrix.environments.prepare import prepare
from leakmatrix.environments.tools import Tools
from leakmatrix.errors import InputError, Interrupted, LeakmatrixError, SetupError, describe_os_error
from leakmatrix.gpu import suitability
from leakmatrix.gpu.cards import Card, allowed_cards, least_busy, local_cards, visible_cards
from leakmatrix.gpu.leases import lease
from leakmatrix.matrix.observer import Observer
from leakmatrix.matrix.placement import Placement
from leakmatrix.targets.spec import Adjustments, ImageTarget, Target


@dataclass(frozen=True)
class Ready:
    site: Site
    # Empty without --gpu.
    cards: Sequence[Card]


@dataclass(frozen=True)
class Cards:
    """Those that the run may use, on this machine and on the engine's."""

    here: Sequence[Card]
    engine: Sequence[Card]
    are_named: bool


def find_cards(
    names: Sequence[str], placement: Placement, cases: Sequence[Case], targets: Sequence[Target]
) -> Cards:
    docker = placement.docker
    if docker and docker.engine.is_remote:
        images = [target for target in targets if isinstance(target, ImageTarget)]
        remote = allowed_cards(docker.list_cards(images[0] if images else None), names)
        if len(placement.contained) == len(cases) * len(targets):
            return Cards([], remote, bool(names))
    else:
        remote = None
    cards = local_cards()
    here = allowed_cards(cards, names or visible_cards(cards))
    return Cards(here, remote or here, bool(names))


@dataclass(frozen=True)
class SiteOpener:
    cases: Sequence[Case]
    adjustments: Adjustments
    placement: Placement
    cards: Cards | None
    memory_limit: int
    tools: Tools
    observer: Observer

    def open(self, target: Target) -> dict[str, Ready] | LeakmatrixError:
        """Where each case, by name, runs on the target."""
        try:
            if self.tools.stop.is_set():
                raise Interrupted
            ready = self._open(target, partial(self.observer.target_working, target.label))
        except (LeakmatrixError, OSError) as error:
            self.observer.target_failed(target.label)
            return SetupError(describe_os_error(error)) if isinstance(error, OSError) else error
        self.observer.target_ready(target.label, [one.site.setting for one in ready.values()])
        return ready

    def _open(self, target: Target, announce: Callable[[str], None]) -> dict[str, Ready]:
        docker = self.placement.docker
        is_contained = {
            case.name: (case.name, target.label) in self.placement.contained for case in self.cases
        }
        sites: dict[bool, Site] = {}
        if isinstance(target, ImageTarget):
            assert docker is not None
            sites[True] = docker.open_image(target, announce)
        else:
            prepared = prepare(target, self.adjustments, self.tools, announce, self._refuse_unusable)
            sites[False] = local.open_environment(prepared)
            if docker and any(is_contained.values()):
                try:
                    sites[True] = docker.open_environment(prepared, announce)
                except (InputError, SetupError) as error:
                    if not self.placement.may_run_locally or (self.cards and not self.cards.here):
                        raise
                    self.observer.notice(f"Running {target.label} locally. {error}")
                    is_contained = dict.fromkeys(is_contained, False)
        ready = {
            contained: Ready(sites[contained], self._usable_cards(sites[contained], contained, announce))
            for contained in set(is_contained.values())
        }
        return {name: ready[contained] for name, contained in is_contained.items()}

    def _refuse_unusable(self, package: str, version: str) -> None:
        """Before gigabytes are downloaded."""
        if self.cards:
            suitability.cards_that_run(package, version, [*self.cards.engine, *self.cards.here])

    def _usable_cards(self, site: Site, contained: bool, announce: Callable[[str], None]) -> Sequence[Card]:
        if self.cards is None:
            return []
        cards = self.cards.engine if contained else self.cards.here
        imported = {name for case in self.cases for name in imported_names(case.source)}
        frameworks = suitability.frameworks_in_use(site.setting.environment, imported)
        for family, version in frameworks:
            cards = suitability.cards_that_run(family.package, version, cards)
        if not self.cards.are_named:
            cards = least_busy(cards)
            if cards[0].processes:
                self.observer.notice(f"No GPU is idle. Cells will share {cards[0].label} with other jobs.")
        for family, _ in frameworks:
            for model in dict.fromkeys(card.name for card in cards):
                announce(f"trying {family.package} on the {model}")
                with lease(
                    [card for card in cards if card.name == model], self.tools.cache, self.tools.stop
                ) as card:
                    assert card is not None
                    suitability.try_on_card(site, family, card, self.memory_limit, self.tools.stop)
        return cards
