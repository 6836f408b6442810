"""`leakmatrix judge`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from leakmatrix.cli import options
from leakmatrix.cli.exits import Exit
from leakmatrix.cli.terminal import VERDICT_STYLES, say, stdout
from leakmatrix.units import parse_size


def judge(
    files: Annotated[
        list[Path],
        Argument(metavar="FILE...", help="A trial's curve, an mprof or psrecord log, or a CSV file."),
    ],
    axis: Annotated[str | None, Option(metavar="COLUMN", help="The step or time column.")] = None,
    column: Annotated[
        str | None, Option("--column", metavar="COLUMN", help="The one memory column to judge.")
    ] = None,
    unit: Annotated[
        str | None, Option("--unit", metavar="UNIT", help="Of memory columns that name none, such as MiB.")
    ] = None,
    decimal: Annotated[str | None, Option(metavar="MARK", help="The decimal mark: . or ,")] = None,
    machine_memory: Annotated[
        str | None,
        Option(metavar="SIZE", help="The memory that a leak would use up. By default this machine's."),
    ] = None,
    trickle_per_step: options.TricklePerStep = options.TRICKLE_PER_STEP,
    trickle_per_cpu_hour: options.TricklePerCpuHour = options.TRICKLE_PER_CPU_HOUR,
    fail_on: Annotated[Literal["leak"] | None, Option(help="Exit with status 1 on this verdict.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Give a verdict on memory curves that were recorded elsewhere."""
    from leakmatrix.host import describe_host
    from leakmatrix.recordings.read import read_recording
    from leakmatrix.recordings.recording import Choices
    from leakmatrix.report.recordings import judge_recording, summarise_recordings

    thresholds = options.parse_thresholds(trickle_per_step, trickle_per_cpu_hour)
    memory = parse_size(machine_memory) if machine_memory else describe_host().memory_bytes
    choices = Choices(axis, column, unit, decimal)
    judged = [judge_recording(path, read_recording(path, choices), thresholds, memory) for path in files]
    if as_json:
        sys.stdout.write(json.dumps(summarise_recordings(judged), indent=1, allow_nan=False) + "\n")
    else:
        for entry in judged:
            say(f"{entry.path}: {entry.judgement.verdict}", VERDICT_STYLES[entry.judgement.verdict], stdout)
            say(f"  {entry.judgement.reason}", console=stdout)
    if fail_on and any(entry.judgement.verdict == fail_on for entry in judged):
        raise typer.Exit(Exit.GATE_HIT)
