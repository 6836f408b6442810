"""The commands that a report offers for a cell."""

import shlex

from leakmatrix.runs.records import Cell


def _arguments(record: Cell) -> list[str]:
    return ["--", *record.arguments] if record.arguments else []


def run_command(record: Cell, *extra: str) -> str:
    variant = [] if record.variant == "default" else ["--variant", record.variant]
    words = record.command or [record.case, "--on", record.target, *variant]
    return shlex.join(["leakmatrix", "run", *words, *extra, *_arguments(record)])


def memray_command(record: Cell) -> str:
    """A variant, a notebook or a built-in case is run from its copy in the run's folder."""
    given = record.command[0] if record.command else ""
    is_as_given = given.endswith(".py") and not record.overrides
    script = given if is_as_given else f"cells/{record.id}/script.py"
    variables = [f"{name}={shlex.quote(value)}" for name, value in record.environ.items()]
    record_it = shlex.join(["memray", "run", "--native", "-o", "leak.bin", script, *record.arguments])
    return " ".join(["PYTHONMALLOC=malloc", *variables, record_it, "&& memray flamegraph --leaks leak.bin"])
