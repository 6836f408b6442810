"""`leakmatrix judge`."""

import sys
from typing import Any

import click

from leakmatrix.cli.exits import Exit
from leakmatrix.cli.flags import flags_of
from leakmatrix.cli.run import import_numpy_without_threads
from leakmatrix.cli.terminal import VERDICT_STYLES, show
from leakmatrix.spec import JudgeSpec


@click.command(params=flags_of(JudgeSpec))
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
def judge(files: list[str], **flags: Any) -> Exit:
    """Give a verdict on memory curves that were recorded elsewhere.

    FILE is a trial's curve, an mprof or psrecord log, or a CSV file.
    """
    import_numpy_without_threads()
    from leakmatrix import api
    from leakmatrix.output.summary import summary_text

    judged = api.judge(files, **flags)
    if flags["json"]:
        sys.stdout.write(summary_text(judged.summary))
    else:
        for cell in judged.cells:
            show(f"{cell.id}: {cell.verdict}", VERDICT_STYLES[cell.verdict or ""])
            show(f"  {cell.reason}")
    gates = flags["fail_on"] or ()
    return Exit.GATE_HIT if any(cell.verdict in gates for cell in judged.cells) else Exit.MEASURED
