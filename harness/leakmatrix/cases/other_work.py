"""Work that is in no loop statement: a comprehension, a `map`, or a function that is handed to a pool."""

import ast
from collections.abc import Iterator

from msgspec import Struct

from leakmatrix.cases.loop_ranking import prepares_later_code
from leakmatrix.cases.names import Function, Functions, last_name, qualified_names, reachable
from leakmatrix.cases.passes import LoopNode
from leakmatrix.probe.implicit_loops import COMPREHENSIONS, implicit_loop, is_a_map

HANDING_OVER = {"apply_async", "map_async", "starmap_async", "submit"}
MOST_STATEMENTS = 50


class OtherWork(Struct, frozen=True):
    # The statement that does it, or None where tasks are only handed over, and done later.
    line: int | None
    # The script's function that a pool calls. Without one, a step is an item.
    function: str | None = None


def find_other_work(tree: ast.Module, functions: Functions) -> list[OtherWork]:
    names = qualified_names(tree)

    def own_function(call: ast.AST) -> str | None:
        match call:
            case ast.Call(func=ast.Attribute(), args=[task, *_]):
                is_partial = isinstance(task, ast.Call) and last_name(task) == "partial"
                task = task.args[0] if isinstance(task, ast.Call) and is_partial and task.args else task
                return next(filter(None, map(names.get, functions.get(last_name(task), ()))), None)
        return None

    tasks = dict.fromkeys(own_function(node) for node in ast.walk(tree) if last_name(node) in HANDING_OVER)
    found = []
    for statement, scope in _outside_loops(tree, functions, set()):
        if not (loop := implicit_loop(statement)):
            continue
        function = own_function(loop) if is_a_map(loop) else None
        code = reachable([loop], functions)
        calls = {last_name(node) for node in code if isinstance(node, ast.Call)}
        # The head of a `for` loop is measured with that loop, unless a pool runs ahead of it.
        is_work = function or (calls and not calls & HANDING_OVER and not isinstance(statement, ast.For))
        if is_work and not prepares_later_code(statement, code, scope, tree):
            found.append(OtherWork(statement.lineno, function))
    return found[-MOST_STATEMENTS:] + [OtherWork(None, task) for task in tasks if task]


def _outside_loops(
    scope: ast.Module | Function, functions: Functions, visited: set[Function]
) -> Iterator[tuple[ast.stmt, ast.AST]]:
    pending: list[ast.AST] = [*reversed(scope.body)]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.stmt):
            yield node, scope
        if not (
            isinstance(node, (LoopNode, Function, ast.ClassDef, ast.Lambda, *COMPREHENSIONS))
            or is_a_map(node)
        ):
            pending += list(ast.iter_child_nodes(node))[::-1]
            for function in functions.get(last_name(node), ()):
                if function not in visited and len(visited) < MOST_STATEMENTS:
                    visited.add(function)
                    yield from _outside_loops(function, functions, visited)
