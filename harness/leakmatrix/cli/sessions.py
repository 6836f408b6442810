"""`leakmatrix run` as the noxfile calls it: every case and variant, with a status per target."""

from collections.abc import Sequence

import typer

from leakmatrix.cases.script import builtin_cases
from leakmatrix.cli.exits import Exit, errors_as_messages
from leakmatrix.cli.run import run


def run_sessions(targets: Sequence[str], options: Sequence[str]) -> dict[str, Exit]:
    app = typer.Typer(add_completion=False)
    app.command()(run)
    statuses: dict[str, Exit] = {}
    overall = Exit.MEASURED
    try:
        with errors_as_messages():
            typer.main.get_command(app).main(
                [*(f"--on={target}" for target in targets), *options],
                prog_name=f"nox -s {' '.join(targets)} --",
                default_map={"cases": list(builtin_cases()), "variants": ["all"]},
                obj=statuses,
            )
    except SystemExit as ending:
        overall = Exit(int(ending.code or 0))
    if overall == Exit.INTERRUPTED:
        raise KeyboardInterrupt
    # A target added with --on has no session of its own to fail.
    if not statuses or (overall and not any(statuses[target] for target in targets)):
        return dict.fromkeys(targets, overall)
    return statuses
