"""Gets each target ready wherever its cells will run, with the cards that it can use there."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from leakmatrix.backends import local
from leakmatrix.backends.protocol import Site
from leakmatrix.cases.script import Case
from leakmatrix.environments.locks import Locked
from leakmatrix.environments.prepare import prepare, prepare_locked
from leakmatrix.environments.tools import Tools
from leakmatrix.errors import InputError, Interrupted, LeakmatrixError, SetupError, describe_os_error
from leakmatrix.gpu.cards import Card
from leakmatrix.gpu.suitability import cards_that_run
from leakmatrix.matrix.card_choice import CardFinder, Cards
from leakmatrix.matrix.observer import Observer
from leakmatrix.matrix.placement import Placement
from leakmatrix.matrix.plan import why_not_applicable
from leakmatrix.targets.dependencies import adjusted_for, unmet_wishes
from leakmatrix.targets.spec import Adjustments, ImageTarget, Target


@dataclass(frozen=True)
class Ready:
    site: Site
    # Empty without --gpu.
    cards: Sequence[Card]
    # Where the environment lies, if we built it.
    folder: Path | None


@dataclass(frozen=True)
class SiteOpener:
    cases: Sequence[Case]
    adjustments: Adjustments
    placement: Placement
    cards: Cards | None
    memory_limit: int
    tools: Tools
    observer: Observer
    # What to install, in place of resolving the target.
    locked: Locked | None = None

    def open(self, target: Target) -> dict[str, Ready | LeakmatrixError]:
        """Where each case, by name, runs on the target, or why it cannot."""
        outcomes: dict[str, Ready | LeakmatrixError] = {}
        sharing: dict[Adjustments, list[Case]] = defaultdict(list)
        for case in self.cases:
            try:
                sharing[adjusted_for(case, target, self.adjustments)].append(case)
            except InputError as error:
                outcomes[case.name] = error
        for adjustments, cases in sharing.items():
            outcomes |= self._open_environment(target, adjustments, cases)
        return outcomes

    def _open_environment(
        self, target: Target, adjustments: Adjustments, cases: Sequence[Case]
    ) -> dict[str, Ready | LeakmatrixError]:
        announce = partial(self.observer.target_working, target.label)
        try:
            if self.tools.stop.is_set():
                raise Interrupted
            sites, folder = self._open_sites(target, adjustments, cases, announce)
        except (LeakmatrixError, OSError) as error:
            self.observer.target_idle(target.label)
            failure = SetupError(describe_os_error(error)) if isinstance(error, OSError) else error
            return {case.name: failure for case in cases}
        finder = CardFinder(target, self.memory_limit, self.tools, announce, self.observer.notice)
        outcomes: dict[str, Ready | LeakmatrixError] = {}
        for case in cases:
            site = sites[case.name]
            applies = not why_not_applicable(case, site.setting.environment)
            if applies and (unmet := unmet_wishes(case, site.setting.environment)):
                self.observer.notice(
                    f"{case.name} asks for {', '.join(unmet)}, which {target.label} does not have."
                )
            cards = self.cards if applies else None
            try:
                outcomes[case.name] = Ready(site, finder.find(cards, site, case) if cards else [], folder)
            except LeakmatrixError as error:
                outcomes[case.name] = error
        self.observer.target_ready(target.label, [site.setting for site in sites.values()])
        return outcomes

    def _open_sites(
        self, target: Target, adjustments: Adjustments, cases: Sequence[Case], announce: Callable[[str], None]
    ) -> tuple[dict[str, Site], Path | None]:
        docker = self.placement.docker
        names = [case.name for case in cases]
        if isinstance(target, ImageTarget):
            assert docker is not None
            return dict.fromkeys(names, docker.open_image(target, announce)), None
        if self.locked:
            self._refuse_unusable(self.locked.environment.package or "", self.locked.environment.version)
            prepared = prepare_locked(self.locked, self.tools, announce)
        else:
            prepared = prepare(target, adjustments, self.tools, announce, self._refuse_unusable)
        sites: dict[str, Site] = dict.fromkeys(names, local.open_environment(prepared))
        if docker and (contained := [case.name for case in cases if self.placement.contains(case, target)]):
            try:
                sites |= dict.fromkeys(contained, docker.open_environment(prepared, announce))
            except (InputError, SetupError) as error:
                if not self.placement.may_run_locally or (self.cards and not self.cards.here):
                    raise
                self.observer.notice(f"Running {target.label} locally. {error}")
        return sites, prepared.folder

    def discard_images(self, outcomes: Mapping[str, Ready | LeakmatrixError]) -> None:
        settings = [outcome.site.setting for outcome in outcomes.values() if isinstance(outcome, Ready)]
        for image in {setting.container.image for setting in settings if setting.container}:
            assert self.placement.docker is not None
            self.placement.docker.discard(image)

    def _refuse_unusable(self, package: str, version: str) -> None:
        """Before gigabytes are downloaded."""
        if self.cards:
            cards_that_run(package, version, [*self.cards.engine, *self.cards.here])
