"""Code in a loop that runs only now and then, which a trial that is cut short may not have seen."""

import ast
from collections.abc import Iterator, Sequence

from leakmatrix.cases.loop_ranking import only_does_chores
from leakmatrix.cases.loops import Loop
from leakmatrix.cases.names import Functions, last_name, reachable

CLOCKS = {"time", "monotonic", "perf_counter", "now"}
MOST_WATCHED = 50


def rare_lines(outer: Loop, measured: Loop, functions: Functions) -> dict[int, bool]:
    """The first line of each such block, and whether it comes round again and again."""
    nodes = reachable([outer.node], functions)
    counters = _counters(nodes)
    blocks: list[tuple[Sequence[ast.stmt], bool]] = []
    for node in nodes:
        if isinstance(node, ast.If) and (parts := list(ast.walk(node.test))):
            is_periodic = any(isinstance(part, ast.Mod) or _reads_a_clock(part) for part in parts)
            if is_periodic or counters & {last_name(part) for part in _compared(node.test)}:
                blocks += [(node.body, is_periodic), (node.orelse, False)]
                if isinstance(node.body[-1], ast.Continue):
                    blocks += [(rest, is_periodic) for rest in _after(node, nodes)]
    if measured is not outer:
        blocks += [(rest, True) for rest in _after(measured.node, nodes)]
        blocks += [(outer.node.body[-1:], True)] * (measured.scope is not outer.scope)
    lines = {
        block[0].lineno: is_periodic
        for block, is_periodic in blocks
        if not only_does_chores(block) and not isinstance(block[0], ast.If)
    }
    return dict(sorted(lines.items())[:MOST_WATCHED])


def _counters(nodes: Sequence[ast.AST]) -> set[str]:
    """Loop variables, and what is counted up."""
    names = set()
    for node in nodes:
        match node:
            case ast.For(target=target, iter=ast.Call() as call) if last_name(call) != "zip":
                first = target.elts[0] if isinstance(target, ast.Tuple) and target.elts else target
                names.add(last_name(first))
            case ast.AugAssign(target=target, op=ast.Add()):
                names.add(last_name(target))
    return names - {""} | {"len"}


def _compared(test: ast.expr) -> Iterator[ast.AST]:
    """What its comparisons with a size or a number hold."""
    for node in ast.walk(test):
        if isinstance(node, ast.Compare) and not isinstance(node.ops[0], ast.Is | ast.IsNot):
            yield from ast.walk(node)


def _reads_a_clock(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and last_name(node) in CLOCKS


def _after(statement: ast.stmt, nodes: Sequence[ast.AST]) -> list[list[ast.stmt]]:
    bodies = (body for node in nodes if isinstance(body := getattr(node, "body", None), list))
    return [body[body.index(statement) + 1 :] for body in bodies if statement in body][:1]
