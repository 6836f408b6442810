"""Copies the cells of several runs into one new run, to compare them."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import chain

from leakmatrix import __version__
from leakmatrix.privacy.names import merged
from leakmatrix.runs.folder import RunFolder
from leakmatrix.runs.reading import read_run
from leakmatrix.runs.records import Run, Source, cell_id


def combine(sources: Sequence[RunFolder], destination: RunFolder) -> None:
    """A target that is in several runs gets the run's number. The first run's thresholds and budget apply."""
    runs = [read_run(source) for source in sources]
    uses = Counter(target for run in runs for target in {cell.record.target for cell in run.cells})
    ids: list[list[str]] = [[] for _ in runs]
    for number, (source, run) in enumerate(zip(sources, runs, strict=True), 1):
        for cell in run.cells:
            record = cell.record.model_copy(update={"command": cell.record.words})
            if uses[record.target] > 1:
                record.target = f"{record.target}, run {number}"
                record.id = cell_id(record.case, record.variant, record.target)
            destination.add_cell(source, cell, record)
            ids[number - 1].append(record.id)
    update = {"leakmatrix": __version__, "created": datetime.now(UTC), "cells": list(chain(*ids))}
    if len(runs) > 1 or runs[0].missing:
        update["sources"] = list(map(_as_source, runs, ids))
    if len(runs) > 1:
        update["history"] = None
    destination.save_private_names(merged(*(run.private_names for run in runs)))
    destination.save_manifest(runs[0].manifest.model_copy(update=update))


def _as_source(run: Run, ids: list[str]) -> Source:
    copied = {text for cell in run.cells for text in cell.damage}
    facts = run.manifest.model_dump(include={"leakmatrix", "created", "thresholds", "budget"})
    return Source(**facts, cells=ids, lost=[text for text in run.missing if text not in copied])
