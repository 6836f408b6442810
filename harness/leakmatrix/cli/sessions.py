"""`leakmatrix run` as the noxfile calls it."""

from collections.abc import Sequence
from typing import Any

import typer
from packaging.requirements import Requirement

from leakmatrix.cases.script import builtin_cases, load_case
from leakmatrix.cli.exits import Exit, errors_as_messages
from leakmatrix.cli.measuring import MeasuringCommand
from leakmatrix.cli.run import RunResult, run
from leakmatrix.targets.families import SHORTHANDS


def call_run(arguments: Sequence[str], sessions: str, defaults: dict[str, Any] | None = None) -> RunResult:
    app = typer.Typer(add_completion=False)
    app.command(cls=MeasuringCommand)(run)
    result = RunResult()
    try:
        with errors_as_messages():
            command = typer.main.get_command(app)
            command.main(arguments, prog_name=f"nox -s {sessions} --", default_map=defaults, obj=result)
    except SystemExit as ending:
        result.status = Exit(int(ending.code or 0))
    if result.status == Exit.INTERRUPTED:
        raise KeyboardInterrupt
    return result


def run_sessions(targets: Sequence[str], options: Sequence[str]) -> dict[str, Exit]:
    """Every variant of the cases that are about the targets' frameworks, with a status per target."""
    packages = {SHORTHANDS[target.partition("-")[0]].package for target in targets}
    needs = {name: Requirement(load_case(name).metadata.needs or "").name for name in builtin_cases()}
    defaults = {"cases": [name for name in needs if needs[name] in packages], "variants": ["all"]}
    result = call_run([*(f"--on={target}" for target in targets), *options], " ".join(targets), defaults)
    statuses = result.by_target
    # A target added with --on has no session of its own to fail.
    if not statuses or (result.status and not any(statuses[target] for target in targets)):
        return dict.fromkeys(targets, result.status)
    return statuses
