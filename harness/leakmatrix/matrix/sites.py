"""Gets each target ready wherever its cells will run, with the cards that it can use there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from leakmatrix.backends import local
from leakmatrix.backends.protocol import Site
from leakmatrix.cases.script import Case
from leakmatrix.environments.prepare import prepare
from leakmatrix.environments.tools import Tools
from leakmatrix.errors import InputError, Interrupted, LeakmatrixError, SetupError, describe_os_error
from leakmatrix.gpu.cards import Card
from leakmatrix.gpu.suitability import cards_that_run
from leakmatrix.matrix.card_choice import CardFinder, Cards
from leakmatrix.matrix.observer import Observer
from leakmatrix.matrix.placement import Placement
from leakmatrix.matrix.plan import why_not_applicable
from leakmatrix.targets.spec import Adjustments, ImageTarget, Target


@dataclass(frozen=True)
class Ready:
    site: Site
    # Empty without --gpu.
    cards: Sequence[Card]


@dataclass(frozen=True)
class SiteOpener:
    cases: Sequence[Case]
    adjustments: Adjustments
    placement: Placement
    cards: Cards | None
    memory_limit: int
    tools: Tools
    observer: Observer

    def open(self, target: Target) -> dict[str, Ready | LeakmatrixError]:
        """Where each case, by name, runs on the target, or why it cannot."""
        announce = partial(self.observer.target_working, target.label)
        try:
            if self.tools.stop.is_set():
                raise Interrupted
            sites = self._open_sites(target, announce)
        except (LeakmatrixError, OSError) as error:
            self.observer.target_failed(target.label)
            failure = SetupError(describe_os_error(error)) if isinstance(error, OSError) else error
            return {case.name: failure for case in self.cases}
        finder = CardFinder(target, self.memory_limit, self.tools, announce, self.observer.notice)
        outcomes: dict[str, Ready | LeakmatrixError] = {}
        for case in self.cases:
            site = sites[case.name]
            cards = None if why_not_applicable(case, site.setting.environment) else self.cards
            try:
                outcomes[case.name] = Ready(site, finder.find(cards, site, case) if cards else [])
            except LeakmatrixError as error:
                outcomes[case.name] = error
        self.observer.target_ready(target.label, [site.setting for site in sites.values()])
        return outcomes

    def _open_sites(self, target: Target, announce: Callable[[str], None]) -> dict[str, Site]:
        docker = self.placement.docker
        names = [case.name for case in self.cases]
        if isinstance(target, ImageTarget):
            assert docker is not None
            return dict.fromkeys(names, docker.open_image(target, announce))
        prepared = prepare(target, self.adjustments, self.tools, announce, self._refuse_unusable)
        sites: dict[str, Site] = dict.fromkeys(names, local.open_environment(prepared))
        if docker and (
            contained := [name for name in names if (name, target.label) in self.placement.contained]
        ):
            try:
                sites |= dict.fromkeys(contained, docker.open_environment(prepared, announce))
            except (InputError, SetupError) as error:
                if not self.placement.may_run_locally or (self.cards and not self.cards.here):
                    raise
                self.observer.notice(f"Running {target.label} locally. {error}")
        return sites

    def _refuse_unusable(self, package: str, version: str) -> None:
        """Before gigabytes are downloaded."""
        if self.cards:
            cards_that_run(package, version, [*self.cards.engine, *self.cards.here])
