"""Loops that are no loop statement: a comprehension, a `map`, or a pool's `map`.

Planning and instrumenting both find them here, because Pythons differ in where they say an expression begins.
"""

import ast
from typing import Optional

SIMPLE_STATEMENTS = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.Return)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
MAPS = ("map", "starmap", "imap", "imap_unordered")


def is_a_map(node: ast.AST) -> bool:
    if not (isinstance(node, ast.Call) and len(node.args) > 1):
        return False
    return getattr(node.func, "id", None) in MAPS or getattr(node.func, "attr", None) in MAPS


def _is_plain_comprehension(node: ast.AST) -> bool:
    waits = (isinstance(part, ast.Await) or getattr(part, "is_async", 0) for part in ast.walk(node))
    return isinstance(node, COMPREHENSIONS) and not any(waits)


def implicit_loop(statement: ast.AST) -> Optional[ast.expr]:
    """The outermost one in a simple statement, or in the head of a `for` loop."""
    pending = [statement.iter] if isinstance(statement, ast.For) else []
    pending += filter(None, [statement.value] if isinstance(statement, SIMPLE_STATEMENTS) else [])
    for node in pending:
        if is_a_map(node) or _is_plain_comprehension(node):
            return node
        if not isinstance(node, (ast.Lambda, *COMPREHENSIONS)):
            parts = (
                part.value if isinstance(part, ast.keyword) else part for part in ast.iter_child_nodes(node)
            )
            pending += [part for part in parts if isinstance(part, ast.expr)]
    return None


def lazily(loop: ast.expr) -> ast.expr:
    """An iterator over its results."""
    if isinstance(loop, ast.DictComp):
        pair = ast.copy_location(ast.Tuple([loop.key, loop.value], ast.Load()), loop)
        return ast.copy_location(ast.GeneratorExp(pair, loop.generators), loop)
    if isinstance(loop, (ast.ListComp, ast.SetComp)):
        return ast.copy_location(ast.GeneratorExp(loop.elt, loop.generators), loop)
    return loop
