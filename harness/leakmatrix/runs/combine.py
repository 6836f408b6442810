"""Copies the cells of several runs into one new run, to compare them."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime

from leakmatrix import __version__
from leakmatrix.runs.folder import RunFolder
from leakmatrix.runs.records import cell_id


def combine(sources: Sequence[RunFolder], destination: RunFolder) -> None:
    """A target that is in several runs gets the run's number. The first run's thresholds and budget apply."""
    runs = [source.load() for source in sources]
    uses = Counter(target for run in runs for target in {cell.record.target for cell in run.cells})
    ids = []
    for number, (source, run) in enumerate(zip(sources, runs, strict=True), 1):
        for cell in run.cells:
            record = cell.record.model_copy()
            if uses[record.target] > 1:
                record.target = f"{record.target}, run {number}"
                record.id = cell_id(record.case, record.variant, record.target)
            destination.add_cell(source, cell, record)
            ids.append(record.id)
    update = {"leakmatrix": __version__, "created": datetime.now(UTC), "cells": ids}
    if len(runs) > 1:
        update["history"] = None
    destination.save_manifest(runs[0].manifest.model_copy(update=update))
