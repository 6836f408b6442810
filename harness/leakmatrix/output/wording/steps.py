"""What a cell counted as a step, in words."""

from leakmatrix.cases.notebook import CELL_MARK
from leakmatrix.store.records import Cell


def describe_step(record: Cell, source: str) -> str:
    if record.function:
        step = f"A step is a call of {record.function}"
    elif record.loop_line:
        above = source.split("\n")[: record.loop_line]
        cells = [line.removeprefix(CELL_MARK) for line in above if line.startswith(CELL_MARK)]
        step = f"A step is a pass of the loop on line {record.loop_line}"
        step += f" (cell {cells[-1]})" if cells else ""
    else:
        step = "Samples were taken by time, and a step is a second"
    return f"{step}, because {record.step_note}." if record.step_note else f"{step}."


def describe_lengthening(record: Cell) -> str | None:
    ran = record.trials[0].overrides if record.trials else {}
    raised = (f"{name} = {value}" for name, value in ran.items() if record.overrides.get(name) != value)
    return next(
        (f"It was run with {setting}, since fewer steps did not settle it." for setting in raised), None
    )
