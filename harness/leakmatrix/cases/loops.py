"""Finds the loop whose passes are the case's steps."""

import ast
from collections.abc import Iterator

from leakmatrix.errors import InputError

LOOPS = (ast.For, ast.AsyncFor, ast.While)


def _outermost_loop_lines(node: ast.AST) -> Iterator[int]:
    pending = [node]
    while pending:
        node = pending.pop()
        if isinstance(node, LOOPS):
            yield node.lineno
        else:
            pending.extend(ast.iter_child_nodes(node))


def find_loop(tree: ast.Module, name: str, chosen_line: int | None) -> int:
    """The loop's line. Measuring the wrong loop gives a wrong verdict, so a guess is never made."""
    every_line = sorted(node.lineno for node in ast.walk(tree) if isinstance(node, LOOPS))
    if not every_line:
        raise InputError(f"{name} has no `for` or `while` loop. Put the code that should repeat in one.")
    if chosen_line is not None:
        if chosen_line not in every_line:
            raise InputError(f"{name} has no loop on line {chosen_line}. Give --loop one of {every_line}.")
        return chosen_line
    candidates = sorted(_outermost_loop_lines(tree))
    if len(candidates) > 1:
        raise InputError(
            f"{name} has loops on lines {', '.join(map(str, candidates))}. "
            "Name the one to measure with --loop LINE."
        )
    return candidates[0]
