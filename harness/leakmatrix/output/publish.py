"""Writes a stored run's summary and page into its folder."""

import contextlib
import json
import shutil

from leakmatrix.analysis.runs import JudgedRun, judge_run
from leakmatrix.output.html.page import render_page
from leakmatrix.output.redaction.runs import PublicView
from leakmatrix.output.summary import summarise, summary_text
from leakmatrix.store.files import write_atomically
from leakmatrix.store.folder import RunFolder
from leakmatrix.store.reading import read_run


def publish(folder: RunFolder) -> JudgedRun:
    stored = read_run(folder)
    run = judge_run(stored)
    if run.missing and _was_whole(folder):
        _keep_earlier_results(folder)
    public = PublicView(stored).run(run)
    write_atomically(folder.summary, summary_text(summarise(run, public)))
    write_atomically(folder.report, render_page(public))
    return run


def _was_whole(folder: RunFolder) -> bool:
    with contextlib.suppress(OSError, ValueError, AttributeError):
        return not json.loads(folder.summary.read_bytes()).get("missing")
    return True


def _keep_earlier_results(folder: RunFolder) -> None:
    """They may be all that is left of the damaged cells."""
    for path in (folder.summary, folder.report):
        copy = path.with_stem(f"{path.stem}-before-damage")
        if path.is_file() and not copy.exists():
            shutil.copyfile(path, copy)
