"""The loops that a script can reach, each with the loops that run inside it."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct

from leakmatrix.cases.passes import LoopNode, PassCounter

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
# A compiled function's loops do not run as Python, and a hook in one would stop it compiling.
COMPILERS = re.compile(r"\w*jit|script|compile|\w*vectorize|function|kernel|stencil|cfunc")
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


def last_name(node: ast.AST) -> str:
    """`fit` for `fit`, `model.fit` and `model.fit(x)`."""
    node = node.func if isinstance(node, ast.Call) else node
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def loop_lines(tree: ast.Module) -> list[int]:
    return sorted(node.lineno for node in ast.walk(tree) if isinstance(node, LoopNode))


def map_loops(tree: ast.Module) -> LoopMap:
    walker = _Walker(tree)
    outermost = walker.loops_in(tree.body, tree, 0)
    unreached = [loop for function in walker.unvisited() for loop in walker.loops_of(function, 0)]
    nested = walker.nested_lines
    return LoopMap(outermost, [loop for loop in dict.fromkeys(unreached) if loop not in outermost], nested)


class _Walker:
    """Follows functions by name alone. Any mention counts as a call, as `Thread(target=work)` is one."""

    def __init__(self, tree: ast.Module) -> None:
        self.nested_lines: set[int] = set()
        self._passes = PassCounter(tree)
        self._found: dict[ast.AST, list[Loop]] = {}
        self._functions: dict[str, list[ast.FunctionDef | ast.AsyncFunctionDef]] = defaultdict(list)
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                starters = [part for part in node.body if isinstance(part, ast.FunctionDef)]
                self._functions[node.name] += [part for part in starters if part.name == "__init__"]
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and not any(
                COMPILERS.fullmatch(last_name(part))
                for decorator in node.decorator_list
                for part in ast.walk(decorator)
            ):
                self._functions[node.name].append(node)

    def unvisited(self) -> Iterator[ast.FunctionDef | ast.AsyncFunctionDef]:
        for functions in self._functions.values():
            yield from (function for function in functions if function not in self._found)

    def loops_of(self, function: ast.FunctionDef | ast.AsyncFunctionDef, depth: int) -> list[Loop]:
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
