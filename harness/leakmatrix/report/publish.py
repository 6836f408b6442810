"""Writes a stored run's summary and page into its folder."""

import json

from leakmatrix.files import write_atomically
from leakmatrix.report.page import render_page
from leakmatrix.report.summary import JudgedRun, judge_run, summarise
from leakmatrix.runs.folder import RunFolder


def publish(folder: RunFolder) -> JudgedRun:
    run = judge_run(folder.load())
    write_atomically(folder.summary, json.dumps(summarise(run), indent=1, allow_nan=False) + "\n")
    write_atomically(folder.report, render_page(run))
    return run
