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
    settings = ", ".join(map(" = ".join, record.raised.items()))
    return f"It was run with {settings}, since fewer steps did not settle it." if settings else None
