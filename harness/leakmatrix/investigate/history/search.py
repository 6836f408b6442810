"""Which releases to measure next. It assumes neither a direction nor that there is only one change."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Generic, TypeVar

from msgspec import Struct
from packaging.version import Version

Answer = TypeVar("Answer")

# Up to here, measuring all costs no more than a search may.
SMALL_RANGE = 5
# A leak can come and go inside a line. Its middle is also where a search would look first.
SHORTEST_LINE_WITH_A_MIDDLE = 5
MOST_FAILURES_IN_A_LINE = 3
MOST_FAILURES_IN_A_ROW = 8


def _middle(releases: Sequence[Version]) -> list[Version]:
    return [releases[(len(releases) - 1) // 2]] if releases else []


class Search(Struct, Generic[Answer], frozen=True):
    releases: Sequence[Version]
    # None for a release that could not be installed, on which the script failed, or that gave no verdict.
    tried: Mapping[Version, Answer | None]
    differ: Callable[[Answer, Answer], bool]
    every: bool = False

    def next_releases(self) -> list[Version]:
        if self.every or len(self.releases) <= SMALL_RANGE:
            return self._untried(self.releases)
        if not any(map(self._has_answered, self.releases)):
            return self._scouts()
        anchors = self._anchors()
        probes = [
            probe
            for _, _, between in self._differences()
            if not set(between) & set(anchors)
            for probe in self._probes(between)
        ]
        return sorted({*anchors, *probes})

    def boundaries(self) -> list[tuple[Answer, Answer]]:
        """The differences that cannot be narrowed any further."""
        pending = set(self.next_releases())
        return [(older, newer) for older, newer, between in self._differences() if not pending & set(between)]

    def _has_answered(self, release: Version) -> bool:
        return self.tried.get(release) is not None

    def _untried(self, releases: Sequence[Version]) -> list[Version]:
        return [release for release in releases if release not in self.tried]

    def _untried_stretches(self, releases: Sequence[Version]) -> list[list[Version]]:
        return [list(run) for known, run in itertools.groupby(releases, self.tried.__contains__) if not known]

    def _scouts(self) -> list[Version]:
        """A script that fails everywhere should not cost every environment."""
        if ends := self._untried([self.releases[0], self.releases[-1]]):
            return ends
        if len(self.tried) >= MOST_FAILURES_IN_A_ROW:
            return []
        return _middle(max(self._untried_stretches(self.releases), key=len, default=[]))

    def _anchors(self) -> list[Version]:
        anchors = []
        for _, members in itertools.groupby(self.releases, lambda release: (release.major, release.minor)):
            line = list(members)
            anchors += self._edge(line) + self._edge(line[::-1])
            if len(line) >= SHORTEST_LINE_WITH_A_MIDDLE and self._untried(line[1:-1]) == line[1:-1]:
                anchors += _middle(line[1:-1])
        return anchors

    def _edge(self, line: Sequence[Version]) -> list[Version]:
        """Towards the first release that answers."""
        lead = list(itertools.takewhile(lambda release: not self._has_answered(release), line))
        if self._untried(lead[:1]):
            return lead[:1]
        if len(lead) < len(line):
            return _middle(list(itertools.takewhile(lambda release: release not in self.tried, lead[::-1])))
        if len(line) - len(self._untried(line)) >= MOST_FAILURES_IN_A_LINE:
            return []
        return _middle(max(self._untried_stretches(sorted(line)), key=len, default=[]))

    def _differences(self) -> Iterator[tuple[Answer, Answer, Sequence[Version]]]:
        places = [
            (index, answer)
            for index, release in enumerate(self.releases)
            if (answer := self.tried.get(release)) is not None
        ]
        for (first, older), (last, newer) in itertools.pairwise(places):
            if self.differ(older, newer):
                yield older, newer, self.releases[first + 1 : last]

    def _probes(self, between: Sequence[Version]) -> list[Version]:
        stretches = self._untried_stretches(between)
        if len(between) - len(self._untried(between)) >= MOST_FAILURES_IN_A_ROW:
            # What lies among so many failures is likely to fail too.
            stretches = [run for run in stretches if run[0] == between[0] or run[-1] == between[-1]]
        return _middle(max(stretches, key=len, default=[]))
