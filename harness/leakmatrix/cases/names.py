"""Follows a script's functions by name alone. Any mention is a call, as in `Thread(target=work)`."""

import ast
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

Function = ast.FunctionDef | ast.AsyncFunctionDef
Functions = Mapping[str, list[Function]]


def last_name(node: ast.AST) -> str:
    """`fit` for `fit`, `model.fit` and `model.fit(x)`."""
    node = node.func if isinstance(node, ast.Call) else node
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def functions_by_name(tree: ast.Module, left_out: Collection[Function]) -> Functions:
    """A class's name stands for its `__init__`."""
    functions: dict[str, list[Function]] = defaultdict(list)
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            starters = [part for part in node.body if isinstance(part, ast.FunctionDef)]
            functions[node.name] += [
                part for part in starters if part.name == "__init__" and part not in left_out
            ]
        elif isinstance(node, Function) and node not in left_out:
            functions[node.name].append(node)
    return dict(functions)


def reachable(roots: Iterable[ast.AST], functions: Functions) -> list[ast.AST]:
    """Every node in those, and in the functions that they lead to."""
    nodes, followed = list(roots), set()
    for node in nodes:
        nodes += ast.iter_child_nodes(node)
        if (name := last_name(node)) not in followed:
            followed.add(name)
            nodes += functions.get(name, ())
    return nodes


def qualified_names(node: ast.AST, prefix: str = "") -> dict[Function, str]:
    """As --step takes them: `Trainer.fit`, or `main.work` for a function inside another."""
    names: dict[Function, str] = {}
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Function):
            names[child] = prefix + child.name
        if not isinstance(child, ast.expr):
            is_scope = isinstance(child, Function | ast.ClassDef)
            names |= qualified_names(child, f"{prefix}{vars(child)['name']}." if is_scope else prefix)
    return names
