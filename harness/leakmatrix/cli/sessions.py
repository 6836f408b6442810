"""`leakmatrix run` as the noxfile calls it."""

from collections.abc import Callable, Sequence
from typing import Any

from packaging.requirements import Requirement

from leakmatrix.cases.script import builtin_cases, load_case
from leakmatrix.cli.exits import Exit, call_command
from leakmatrix.cli.results import exit_status
from leakmatrix.cli.run import run, run_matrix
from leakmatrix.cli.streams import tolerate_closed_streams
from leakmatrix.environments.families import SHORTHANDS
from leakmatrix.spec import RunSpec


def parse_flags(arguments: Sequence[str], sessions: str, **defaults: Any) -> RunSpec:
    given = run.make_context(f"nox -s {sessions} --", list(arguments)).params
    return RunSpec.parse(given | {name: given[name] or value for name, value in defaults.items()})


def call_for_nox(command: Callable[[], Exit]) -> Exit:
    if (status := call_command(command)) == Exit.INTERRUPTED:
        raise KeyboardInterrupt
    return status


def run_sessions(targets: Sequence[str], options: Sequence[str]) -> dict[str, Exit]:
    """Every variant of the cases that are about the targets' frameworks, with a status per target."""
    packages = {SHORTHANDS[target.partition("-")[0]].package for target in targets}
    cases = [
        name for name in builtin_cases() if Requirement(load_case(name).metadata.needs or "").name in packages
    ]
    statuses = {}
    tolerate_closed_streams()

    def measure() -> Exit:
        arguments = [*(f"--on={target}" for target in targets), *options]
        spec = parse_flags(arguments, " ".join(targets), cases=cases, variant="all")
        cells = run_matrix(spec).cells
        for target in targets:
            statuses[target] = exit_status(
                [cell for cell in cells if cell.stored.record.target == target], spec.fail_on
            )
        return exit_status(cells, spec.fail_on)

    status = call_for_nox(measure)
    # A target added with --on has no session of its own to fail.
    return statuses if any(statuses.values()) else dict.fromkeys(targets, status)
