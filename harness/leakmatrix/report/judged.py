"""A run with its verdicts, as every kind of report starts from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from leakmatrix.analysis.cells import JudgedCell, judge_cell
from leakmatrix.analysis.changes import Change, find_changes
from leakmatrix.analysis.timeline import Timeline, find_timelines
from leakmatrix.privacy.runs import PublicView
from leakmatrix.report.boundaries import Boundary, find_boundaries
from leakmatrix.report.caveats import find_caveats
from leakmatrix.runs.records import Manifest, Run


@dataclass(frozen=True)
class JudgedRun:
    manifest: Manifest
    cells: list[JudgedCell]
    # A history's crossed environments are no release's own, so they stay out of `cells`.
    crossed: list[JudgedCell]
    missing: list[str]

    @cached_property
    def changes(self) -> list[Change]:
        return find_changes(self.cells)

    @cached_property
    def timelines(self) -> list[Timeline]:
        return find_timelines(self.manifest.history, self.cells)

    @cached_property
    def caveats(self) -> list[str]:
        return find_caveats(self.manifest, self.cells)

    def boundaries(self, timeline: Timeline) -> list[Boundary]:
        return find_boundaries(timeline, self.changes, self.crossed)

    def seen_through(self, view: PublicView) -> "JudgedRun":
        """The same verdicts, without private names."""

        def public(cells: Sequence[JudgedCell]) -> list[JudgedCell]:
            return [replace(cell, stored=view.cell(cell.stored)) for cell in cells]

        cells, crossed = public(self.cells), public(self.crossed)
        pairs = zip([*self.cells, *self.crossed], [*cells, *crossed], strict=True)
        ids = {old.stored.record.id: new.stored.record.id for old, new in pairs}
        sources = [
            source.model_copy(update={"cells": [ids[name] for name in source.cells if name in ids]})
            for source in self.manifest.sources
        ]
        manifest = self.manifest.model_copy(update={"sources": sources})
        return JudgedRun(manifest, cells, crossed, list(map(view.redactor.text, self.missing)))


def judge_run(run: Run) -> JudgedRun:
    judged = [judge_cell(cell, run.manifest.thresholds, run.manifest.budget) for cell in run.cells]
    cells = [cell for cell in judged if not cell.stored.record.crossing]
    crossed = [cell for cell in judged if cell.stored.record.crossing]
    return JudgedRun(run.manifest, cells, crossed, run.missing)
