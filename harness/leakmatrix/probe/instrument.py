"""Adds the recorder's two hooks to a script's loop, in memory, keeping every line number."""

import ast
import types
from typing import Any

# Dunder names escape the mangling of private names inside classes.
STEP_HOOK = "__leakmatrix_step__"
EXIT_HOOK = "__leakmatrix_exit__"


def _statement(source: str, beside: ast.stmt) -> ast.stmt:
    statement = ast.parse(source).body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, beside)
    return statement


class _HookLoop(ast.NodeTransformer):
    def __init__(self, line: int) -> None:
        self._line = line

    def visit(self, node: ast.AST) -> Any:
        if not isinstance(node, (ast.For, ast.AsyncFor, ast.While)) or node.lineno != self._line:
            # Expressions hold no loop statements, and can nest deeper than the recursion limit.
            return node if isinstance(node, ast.expr) else self.generic_visit(node)
        # First in the body, where `continue` cannot skip it.
        node.body.insert(0, _statement("if " + STEP_HOOK + "(): break", node.body[0]))
        return [node, _statement(EXIT_HOOK + "()", node)]


def compile_with_hooks(source: str, filename: str, loop_line: int) -> types.CodeType:
    tree = _HookLoop(loop_line).visit(ast.parse(source, filename))
    code: types.CodeType = compile(tree, filename, "exec", dont_inherit=True)
    return code
