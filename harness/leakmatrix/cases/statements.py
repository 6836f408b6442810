"""The statement that each line of a script belongs to."""

import ast
import warnings

LOOPS = (ast.For, ast.AsyncFor, ast.While)


def statement_starts(source: str, loop_line: int | None) -> list[int]:
    """By line number. A loop that runs inside a step counts as one statement, and its start is negative."""
    with warnings.catch_warnings(action="ignore"):
        pending: list[ast.AST] = [ast.parse(source)]
    starts = list(range(source.count("\n") + 3))
    for node in pending:
        if isinstance(node, ast.stmt):
            lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
            is_inner = isinstance(node, LOOPS) and loop_line is not None and loop_line not in lines
            starts[lines.start : lines.stop] = [-node.lineno if is_inner else node.lineno] * len(lines)
            if is_inner:
                continue
        pending.extend(child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr))
    return starts
