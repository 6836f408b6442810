"""A run with its verdicts, as every kind of report starts from it."""

from functools import cached_property

from msgspec import Struct

from leakmatrix.analysis.cells import JudgedCell, judge_cell
from leakmatrix.analysis.changes import Change, find_changes
from leakmatrix.analysis.timeline import Timeline, find_timelines
from leakmatrix.store.records import Manifest, StoredRun


class JudgedRun(Struct, frozen=True, dict=True):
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


def judge_run(run: StoredRun) -> JudgedRun:
    judged = [judge_cell(cell, run.manifest.thresholds, run.manifest.budget) for cell in run.cells]
    cells = [cell for cell in judged if not cell.stored.record.crossing]
    crossed = [cell for cell in judged if cell.stored.record.crossing]
    return JudgedRun(run.manifest, cells, crossed, run.missing)
