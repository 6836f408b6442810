"""The loops that a script can reach, each with the loops that run inside it."""

import ast
from collections.abc import Iterable, Iterator

from msgspec import Struct

from leakmatrix.cases.names import Function, Functions, last_name
from leakmatrix.cases.passes import LoopNode, PassCounter
from leakmatrix.probe.implicit_loops import COMPREHENSIONS

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
DEEPEST_CALL = 30


class Loop(Struct, frozen=True, eq=False):
    node: LoopNode
    # The function that holds it, or the module.
    scope: ast.AST
    passes: int | None
    inner: tuple["Loop", ...]

    @property
    def line(self) -> int:
        return self.node.lineno


class LoopMap(Struct, frozen=True):
    # In no other loop, in the order in which the script reaches them.
    outermost: list[Loop]
    # In functions that only a library or a comprehension may call.
    unreached: list[Loop]
    nested_lines: set[int]


def loop_lines(tree: ast.AST) -> list[int]:
    return sorted(node.lineno for node in ast.walk(tree) if isinstance(node, LoopNode))


def map_loops(tree: ast.Module, functions: Functions) -> LoopMap:
    walker = _Walker(tree, functions)
    outermost = walker.loops_in(tree.body, tree, 0)
    unreached = [loop for function in walker.unvisited() for loop in walker.loops_of(function, 0)]
    nested = walker.nested_lines
    return LoopMap(outermost, [loop for loop in dict.fromkeys(unreached) if loop not in outermost], nested)


class _Walker:
    def __init__(self, tree: ast.Module, functions: Functions) -> None:
        self.nested_lines: set[int] = set()
        self._passes = PassCounter(tree)
        self._found: dict[ast.AST, list[Loop]] = {}
        self._functions = functions

    def unvisited(self) -> Iterator[Function]:
        for functions in self._functions.values():
            yield from (function for function in functions if function not in self._found)

    def loops_of(self, function: Function, depth: int) -> list[Loop]:
        if function not in self._found and depth < DEEPEST_CALL:
            # Empty while it is being walked, which ends a recursion.
            self._found[function] = []
            self._found[function] = self.loops_in(function.body, function, depth + 1)
        return self._found.get(function, [])

    def loops_in(self, nodes: Iterable[ast.AST], scope: ast.AST, depth: int) -> list[Loop]:
        loops: dict[Loop, None] = {}
        followed = set()
        pending = list(nodes)[::-1]
        while pending:
            node = pending.pop()
            if isinstance(node, LoopNode):
                loops[self._loop(node, scope, depth)] = None
                pending += node.orelse[::-1]
            elif not isinstance(node, (*DEFINITIONS, *COMPREHENSIONS)):
                pending += list(ast.iter_child_nodes(node))[::-1]
                if (name := last_name(node)) not in followed:
                    followed.add(name)
                    for function in self._functions.get(name, ()):
                        loops |= dict.fromkeys(self.loops_of(function, depth))
        return list(loops)

    def _loop(self, node: LoopNode, scope: ast.AST, depth: int) -> Loop:
        inner = self.loops_in(node.body, scope, depth + 1)
        # A generator's loop only feeds this one.
        feeding = self.loops_in([node.test if isinstance(node, ast.While) else node.iter], scope, depth + 1)
        self.nested_lines.update(loop.line for loop in (*inner, *feeding))
        return Loop(node, scope, self._passes.count(node), tuple(inner))
