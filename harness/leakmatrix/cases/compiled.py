"""The script's functions that numba, torch.jit, tf.function or JAX compile.

Their loops do not run as Python, and a hook in one would stop it compiling.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable

from leakmatrix.cases.names import Function, last_name

COMPILERS = re.compile(
    r"\w*jit|jitclass|register_jitable|overload(_method|_attribute)?|\w*vectorize|kernel|stencil|cfunc"
    r"|script|script_method|trace|trace_module|compile|function|[vp]map|shard_map|scan|(fori|while)_loop"
)
WRAPPERS = re.compile(r"partial|\w*grad|checkpoint")


def compiled_functions(tree: ast.Module) -> set[Function]:
    """Those that are decorated with a compiler or handed to one, and all that they call in turn."""
    nodes = list(ast.walk(tree))
    names = _Names(nodes)
    pending: list[ast.AST] = []
    for node in nodes:
        if isinstance(node, Function | ast.ClassDef) and any(map(names.is_compiler, node.decorator_list)):
            pending.append(node)
        elif isinstance(node, ast.Call) and names.is_compiler(node.func):
            pending += _handed_over([*node.args, *(each.value for each in node.keywords)], names.definitions)
    found: set[ast.AST] = set()
    for node in pending:
        if node not in found:
            found.add(node)
            pending += _used_by(node, names.definitions)
    return {node for node in found if isinstance(node, Function)}


class _Names:
    """What the script's names stand for: its own functions and classes, or compilers."""

    def __init__(self, nodes: list[ast.AST]) -> None:
        self.definitions: dict[str, list[ast.AST]] = defaultdict(list)
        self._aliases: set[str] = set()
        for node in nodes:
            if isinstance(node, Function | ast.ClassDef):
                self.definitions[node.name].append(node)
            elif isinstance(node, ast.alias) and node.asname and COMPILERS.fullmatch(node.name):
                self._aliases.add(node.asname)
        for node in nodes:
            match node:
                case ast.Assign(targets=[ast.Name(id=name)], value=value) if self.is_compiler(value):
                    self._aliases.add(name)
                # An instance, or another name for a function.
                case ast.Assign(targets=[target], value=ast.Call() | ast.Name() | ast.Lambda() as value):
                    own = dict.fromkeys(_handed_over([value], self.definitions))
                    self.definitions[last_name(target)] += [each for each in own if _stands_for(value, each)]

    def is_compiler(self, node: ast.AST) -> bool:
        """Also with its options, as in `njit(cache=True)` and `partial(jit, static_argnums=0)`."""
        if isinstance(node, ast.Call):
            is_partial = last_name(node) == "partial" and any(map(self.is_compiler, node.args[:1]))
            only_has_options = not any(isinstance(part, ast.Name | ast.Lambda) for part in node.args)
            return is_partial or (only_has_options and self.is_compiler(node.func))
        return last_name(node) in self._aliases or bool(COMPILERS.fullmatch(last_name(node)))


def _stands_for(value: ast.expr, definition: ast.AST) -> bool:
    """What a call returns is none of the functions in it, unless it is an instance or a wrapper."""
    if not isinstance(value, ast.Call) or WRAPPERS.fullmatch(last_name(value)):
        return True
    called = {last_name(part) for part in ast.walk(value) if isinstance(part, ast.Call)}
    return isinstance(definition, ast.ClassDef) and definition.name in called


def _handed_over(arguments: Iterable[ast.expr], definitions: dict[str, list[ast.AST]]) -> list[ast.AST]:
    names = {last_name(part) for argument in arguments for part in ast.walk(argument)}
    return [node for name in names - {""} for node in definitions.get(name, ())]


def _used_by(node: ast.AST, definitions: dict[str, list[ast.AST]]) -> list[ast.AST]:
    if isinstance(node, ast.ClassDef):
        # A module's other methods, such as its training loop, run as Python.
        is_whole = bool(node.decorator_list)
        methods = (part for part in node.body if isinstance(part, Function))
        return [part for part in methods if is_whole or part.name in ("forward", "call", "__call__")]
    used: list[ast.AST] = []
    for part in ast.walk(node):
        match part:
            case ast.Name(id=name) | ast.Attribute(value=ast.Name(id="self"), attr=name):
                used += definitions.get(name, ())
            case ast.FunctionDef():
                used.append(part)
    return used
