"""How many passes a loop makes, where its text says so."""

import ast
import contextlib

from leakmatrix.cases.constants import find_constants

LoopNode = ast.For | ast.AsyncFor | ast.While
ENDLESS = 10**9
# Calls whose result is as long as their first argument.
WRAPPERS = {"enumerate", "iter", "list", "reversed", "sorted", "tqdm", "track", "tuple", "zip"}


class PassCounter:
    def __init__(self, tree: ast.Module) -> None:
        self._constants = find_constants(tree)

    def count(self, loop: LoopNode) -> int | None:
        if isinstance(loop, ast.While):
            return ENDLESS if isinstance(loop.test, ast.Constant) and loop.test.value else None
        with contextlib.suppress(ValueError, TypeError, OverflowError, RecursionError):
            return self._length(loop.iter)
        return None

    def _length(self, node: ast.expr) -> int | None:
        match node:
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                return None if any(isinstance(item, ast.Starred) for item in items) else len(items) or None
            case ast.Name(id=name) if name in self._constants:
                return self._length(self._constants[name])
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=arguments):
                if name in ("range", "trange"):
                    return len(range(*map(self._number, arguments)))
                if name in WRAPPERS and arguments:
                    return self._length(arguments[0])
                return ENDLESS if name in ("count", "cycle") else None
        return None

    def _number(self, node: ast.expr) -> int:
        match node:
            case ast.Name(id=name) if name in self._constants:
                return self._number(self._constants[name])
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                return self._number(left) + self._number(right)
        return int(ast.literal_eval(node))


def length_constant(loop: LoopNode, tree: ast.Module) -> str | None:
    """The top-level constant that holds the loop's length, if it is used for nothing else."""
    match loop:
        case ast.For(iter=ast.Call(func=ast.Name(id="range"), args=[ast.Name(id=name)])):
            mentions = sum(isinstance(node, ast.Name) and node.id == name for node in ast.walk(tree))
            match find_constants(tree).get(name):
                case ast.Constant(value=int()) if mentions == 2:
                    return name
    return None
